from tie_models.data.batches import in_batches, shared_batches, use_all_cores

__all__ = ["in_batches", "shared_batches", "use_all_cores"]
