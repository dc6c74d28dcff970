from tie_models.loading.detr import full_size_grounder, without_timm

__all__ = ["full_size_grounder", "without_timm"]
