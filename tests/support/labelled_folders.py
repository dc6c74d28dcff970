"""Small folders of labelled pictures, in each format that is read."""

import io
import json
import struct
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

SIZE = 200, 100
CHESS = {"attributes": ["color", "type"], "noun": "piece"}
NAMES = ["black-rook", "white-rook", "black-pawn", "white-pawn", "rook"]
ROOKS = "0 0.1 0.5 0.1 0.4\n1 0.3 0.5 0.1 0.4\n0 0.7 0.5 0.1 0.4\n"
"""Two black rooks, with a white one between them."""
ROOK_BOXES = [[10, 30, 20, 40], [50, 30, 20, 40], [130, 30, 20, 40]]


def write_picture(path, size=SIZE, **options):
    """Its colour follows from its folder and name, so that no two are copies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, zlib.crc32("/".join(path.parts[-3:]).encode()) % 2**24).save(path, **options)


def write_yolo(root, labels=None):
    """`labels` gives each label file's text by "SPLIT/NAME"."""
    labels = labels or dict.fromkeys(["train/a", "train/b", "test/c"], ROOKS)
    for key, text in labels.items():
        split, name = key.split("/")
        write_picture(root / split / "images" / f"{name}.jpg")
        (root / split / "labels").mkdir(exist_ok=True)
        (root / split / "labels" / f"{name}.txt").write_text(text)
    (root / "data.yaml").write_text(f"names: {NAMES}\ntrain: D:/mine/train/images\nval: ../valid/images\n")
    return root


def write_coco(root, objects, categories, stated_size=SIZE):
    """One picture. Each of `objects` is a category's name, a box and, if it has any, more fields."""
    write_picture(root / "val2017/a.jpg")
    annotations = [
        {"id": number, "image_id": 1, "category_id": list(categories).index(name), "bbox": box, **dict(*more)}
        for number, (name, box, *more) in enumerate(objects)
    ]
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": stated_size[0], "height": stated_size[1]}],
        "annotations": annotations,
        "categories": [{"id": k, "name": name, "supercategory": categories[name]} for k, name in enumerate(categories)],
    }
    (root / "annotations").mkdir(exist_ok=True)
    (root / "annotations/instances_val2017.json").write_text(json.dumps(content))
    return root


def scene(seed, size=SIZE):
    """A smooth, mottled picture that looks like no other seed's."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 12, 3), np.uint8)).resize(size)


PRIVATE = "/home/someone/52.52N"


def private_pictures():
    """Files of `SIZE` with `PRIVATE` in their metadata, by name."""

    def saved(kind, picture=None, **options):
        buffer = io.BytesIO()
        (picture or scene(0)).save(buffer, kind, **options)
        return buffer.getvalue()

    def after_the_pixels(kind, data):
        png, chunk = saved("PNG"), kind + data
        return png[:-12] + struct.pack(">I", len(data)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[-12:]

    exif, turned, text = Image.Exif(), Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x8825] = {27: PRIVATE.encode()}  # GPS
    turned.update({274: 3, 270: PRIVATE})
    text.add_text("Source", PRIVATE)
    return {
        "late-exif.png": after_the_pixels(b"eXIf", exif.tobytes()[6:]),
        "late-text.png": after_the_pixels(b"tEXt", b"Comment\0" + PRIVATE.encode()),
        "own-chunk.png": after_the_pixels(b"prVt", PRIVATE.encode()),
        "palette.png": saved("PNG", scene(0).quantize(), pnginfo=text),
        "trailer.png": saved("PNG") + PRIVATE.encode(),
        "comment.jpg": saved("JPEG", comment=PRIVATE, progressive=True),
        "exif.jpg": saved("JPEG", exif=exif, restart_marker_blocks=2),
        "profile.jpg": saved("JPEG", icc_profile=PRIVATE.encode()),
        "trailer.jpg": saved("JPEG") + PRIVATE.encode(),
        "turned.jpg": saved("JPEG", exif=turned, comment=PRIVATE),
        "exif.webp": saved("WEBP", exif=exif),
    }


def as_coco(images, /, scores=None, **parts):
    """`images` gives each file's objects, as pairs of a name and a box. So it does for the writers below."""
    names = sorted({name for objects in images.values() for name, _ in objects})
    annotations = [
        {"image_id": number, "category_id": names.index(name), "bbox": box} | ({"score": scores} if scores else {})
        for number, objects in enumerate(images.values())
        for name, box in objects
    ]
    listed = [{"id": k, "file_name": file, "width": SIZE[0], "height": SIZE[1]} for k, file in enumerate(images)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    return {
        "instances.json": json.dumps({"images": listed, "annotations": annotations, "categories": categories} | parts)
    }


def as_yolo(images, scores=None):
    names = sorted({name for objects in images.values() for name, _ in objects})

    def line(name, x, y, width, height):
        numbers = (x + width / 2) / SIZE[0], (y + height / 2) / SIZE[1], width / SIZE[0], height / SIZE[1]
        return f"{names.index(name)} {' '.join(f'{number:.6f}' for number in numbers)} {scores or ''}\n"

    texts = {f"labels/{file[:-4]}.txt": "".join(line(name, *box) for name, box in images[file]) for file in images}
    return {"classes.txt": "\n".join(names), **texts}


def as_voc(images, scores=None):
    def element(name, x, y, width, height):
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
        return f"<object><name>{name}</name><bndbox>{box}</bndbox><score>{scores or ''}</score></object>\n"

    size = f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>"
    return {
        f"Annotations/{file[:-4]}.xml": f"<annotation><filename>an older name.jpg</filename>{size}\n"
        + "".join(element(name, *box) for name, box in objects)
        + "</annotation>"
        for file, objects in images.items()
    }


def as_cvat(images, scores=None):
    def element(name, x, y, width, height):
        return (
            f'<box label="{name}" xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}" score="{scores or ""}"/>\n'
        )

    elements = (
        f'<image name="{file}" width="{SIZE[0]}" height="{SIZE[1]}">'
        + "".join(element(name, *box) for name, box in objects)
        + "</image>\n"
        for file, objects in images.items()
    )
    return {
        "annotations.xml": f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{"".join(elements)}</annotations>'
    }


def as_labelme(images, scores=None):
    def shape(name, x, y, width, height):  # dragged upwards, so the corners come in reverse
        return {"label": name, "points": [[x + width, y + height], [x, y]], "shape_type": "rectangle", "score": scores}

    sizes = {"imageWidth": SIZE[0], "imageHeight": SIZE[1]}
    return {
        f"images/{file[:-4]}.json": json.dumps(
            {"shapes": [shape(name, *box) for name, box in objects], "imagePath": f"..\\{file}", **sizes}
        )
        for file, objects in images.items()
    }


def as_csv(images, scores=None):
    lines = (
        f"{file},{SIZE[0]},{SIZE[1]},{name},{x},{y},{x + width},{y + height},{scores or ''}\n"
        for file, objects in images.items()
        for name, (x, y, width, height) in objects
    )
    return {"_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax,score\n" + "".join(lines)}


WRITERS = {
    "COCO": as_coco,
    "YOLO": as_yolo,
    "Pascal VOC": as_voc,
    "CVAT": as_cvat,
    "LabelMe": as_labelme,
    "a table": as_csv,
}


def write_files(root, files, pictures=()):
    """`files` gives each one's text by its path. `pictures` are names in `images`, or paths."""
    for name in pictures:
        write_picture(root / (name if "/" in name else f"images/{name}"))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return root
