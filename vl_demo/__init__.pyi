from .launching import launch_demo as launch_demo
from .settings import DemoSettings as DemoSettings
from .space import write_space as write_space
