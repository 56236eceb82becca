import yaml
from helpers import ROOT

from panoomni.models.model_file import SHIPPED


def test_the_model_index_names_real_files_and_the_figures_in_the_docs():
    results = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    metafiles = yaml.safe_load((ROOT / "model-index.yml").read_bytes())["Import"]
    models = [model for path in metafiles for model in yaml.safe_load((ROOT / path).read_bytes())["Models"]]
    assert all((ROOT / model["Config"]).is_file() for model in models)
    assert all(f" {value}" in results for model in models for value in model["Results"][0]["Metrics"].values())
    weights = {ROOT / model["Weights"] for model in models if "Weights" in model}
    assert weights == set(SHIPPED.values())
    assert sum(path.stat().st_size for path in weights) < 25e6
