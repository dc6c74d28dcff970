import datasets

from masking_bench import FunctionCaptioner, run_benchmark, write_report


def test_a_rewritten_masking_run_never_loads_as_the_earlier_one(masked_images, digits, tmp_path):
    def captions_after_running(caption):
        captioners = [FunctionCaptioner(lambda image: caption, "mine")]
        out = run_benchmark(
            masked_images, tmp_path / "out", captioners=captioners, embedder=digits, judge=None, overwrite=True
        )
        write_report(out, feature_model=None)
        return set(datasets.load_dataset(str(out), split="test")["caption"])

    assert captions_after_running("1") == {"1"}
    assert captions_after_running("2") == {"2"}
