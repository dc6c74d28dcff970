from tie_models.loading.checkpoints import load_model, load_saved, save_model

__all__ = ["load_model", "load_saved", "save_model"]
