def caption(image):
    """Fails on the first picture."""
    red, green, _ = image.resize((1, 1)).getpixel((0, 0))
    return f"{red} {green}" if image.getextrema()[0][0] else ""
