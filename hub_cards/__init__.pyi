from .publish import check_access as check_access
from .publish import push as push
