import weakref

from vl_demo.large_models import LargeModels


class Captioner:
    def __init__(self):
        self.itself = self  # as in a network with hooks


class Reader:
    pass


def test_a_model_is_loaded_once_and_dropped_when_another_is_needed():
    models = LargeModels()
    with models.using(Captioner) as first, models.using(Captioner) as second:
        assert first is second
        remembered = weakref.ref(first)
    del first, second
    assert remembered() is not None
    with models.using(Reader):
        assert remembered() is None


def test_a_model_in_use_is_not_dropped():
    models = LargeModels()
    with models.using(Captioner) as first, models.using(Reader):
        pass
    with models.using(Captioner) as second:
        assert first is second
