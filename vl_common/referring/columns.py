"""The usual names of columns. Where a table has several of one kind, the first here is taken."""

ID_COLUMNS = ("id", "sent_id", "question_id", "ref_id", "annotation_id", "uid")
TEXT_COLUMNS = (
    *("expression", "expressions", "referring_expression", "refexp", "sentence", "sentences", "sent", "sents"),
    *("normal_caption", "phrase", "caption", "captions", "text", "query", "description", "ref"),
)
QUESTION_COLUMNS = ("question", "problem", "instruction", "command")
"""Columns that hold the text only where no other does, since they may hold one task for every row."""
TRUTH_COLUMNS = ("gt_bbox", "gt_box", "bbox_gt", "true_bbox", "true_box", "ground_truth", "gt")
"""Columns whose names say that their boxes are the true ones, and not a model's."""
BOX_COLUMNS = (
    *TRUTH_COLUMNS,
    *("bbox", "box", "bounding_box", "target_bbox", "target_box", "solution", "bboxes", "boxes"),
)
IMAGE_COLUMNS = (
    *("image", "img", "image_path", "img_path", "image_file", "file_name", "filename", "img_filename"),
    *("image_filename", "file_path", "path", "images"),
)
SIDE_COLUMNS = (("image_width", "image_height"), ("img_width", "img_height"), ("img_w", "img_h"), ("width", "height"))
SIZE_COLUMNS = ("img_size", "image_size")
"""Columns that hold an image's `[width, height]`."""
CONVERSATION_COLUMNS = ("conversations", "conversation", "messages")
QUESTION, REPLY = "question", "reply"
"""The columns into which a conversation's two sides are put."""
