"""An analytic ray tracer that imitates CLEVR's Blender scene.

Its kernels release the interpreter lock, so threads draw images side by side.
"""

from clevr_implicit_builder.render.picture import Rendering
from clevr_implicit_builder.render.png import encode_png

__all__ = ["Rendering", "encode_png"]
