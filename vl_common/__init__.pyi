from .bootstrap import Interval as Interval
from .bootstrap import clustered_interval as clustered_interval
from .boxes import iou as iou
from .errors import UserError as UserError
from .images import load_image as load_image

__version__: str
