import pytest


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    """Plotting the curves costs more than training a smoke stage. The runs that fixtures share still plot theirs."""
    from PIL import Image

    from vl_common.outputs.documents import Illustration

    blank = Illustration.of("curves.png", "", Image.new("RGB", (1, 1)))
    monkeypatch.setattr("tie_models.training.run.plot_curves", lambda run: blank)
