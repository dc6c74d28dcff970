"""One reader for each kind of label file. `known.FORMATS` lists them."""
