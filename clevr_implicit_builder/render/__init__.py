"""An analytic ray tracer that imitates CLEVR's Blender scene.

Its kernels release the interpreter lock, so threads draw images side by side.
"""

from clevr_implicit_builder.render.picture import Rendering, encode_png

__all__ = ["Rendering", "encode_png"]
