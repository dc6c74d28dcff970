from tie_models.loading.zero_shot import ZeroShotDetector

__all__ = ["ZeroShotDetector"]
