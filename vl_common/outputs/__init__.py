"""What every report is made of: text, tables, figures, boxes on pictures, and the page layout."""
