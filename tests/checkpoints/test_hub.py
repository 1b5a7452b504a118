"""Models in the layout of the Hugging Face hub, made on the spot."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from support import KEY, ROOT, assert_trees_equal, ok, refused, seeded_torch

import smoothjax as sj
from smoothjax.adapters import adapt
from smoothjax.adapters.in_jax import on_host

pytestmark = pytest.mark.quick_compile

torch = seeded_torch()
transformers = pytest.importorskip("transformers")
diffusers = pytest.importorskip("diffusers")

CLASSES = ["tabby, tabby cat", "golden retriever", "owl"]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A folder with a tiny ResNet, a tiny diffusion model, and photos of several sizes."""
    root = tmp_path_factory.mktemp("hub")
    torch.manual_seed(0)
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(CLASSES)))
    transformers.ResNetForImageClassification(config).save_pretrained(root / "resnet")
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}
    processor |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.1], "crop_pct": 0.875}
    (root / "resnet/preprocessor_config.json").write_text(json.dumps(processor))
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(16, block_out_channels=[8], norm_num_groups=4, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(root / "ddpm")
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        for name in ("Golden_Retriever", "tabby"):
            (folder := root / "photos" / split / name).mkdir(parents=True)
            for width in (20, 31, 45):
                pixels = rng.integers(256, size=(30, width, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / f"{width}.png")
    return root


def test_a_classifier_gives_the_logits_of_its_own_pipeline(hub):
    model, params, info = sj.load_model(f"hf:{hub}/resnet")
    data = sj.data.load_dataset(hub / "photos", "test", sj.data.Expected.of(info))
    assert (data.input_shape, data.labels.tolist()) == ((16, 16, 3), [1, 1, 1, 0, 0, 0])
    processor = transformers.AutoImageProcessor.from_pretrained(hub / "resnet", backend="pil")
    photos = [Image.open(hub / "photos/test" / name).convert("RGB") for name in data.names]
    own = transformers.AutoModelForImageClassification.from_pretrained(hub / "resnet")
    expected = own(**processor(photos, return_tensors="pt")).logits.detach().numpy()
    found = on_host(adapt(model, params))(data.inputs(slice(None)))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_what_is_no_classifier_or_would_run_code_is_refused(hub, tmp_path):
    def message(name, code=2):
        return refused("certify", hub / "photos", name, 0.5, tmp_path / "log.tsv", code=code)

    assert "not an image classifier" in message(f"hf:{hub}/ddpm")
    assert "downloads are switched off" in message("hf:nobody/nothing", code=3)
    for file in (hub / "resnet").glob("*.json"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    assert "no safetensors" in message(f"hf:{tmp_path}")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(own))
    (tmp_path / "code.py").write_text("raise SystemExit(9)")
    assert "never run" in message(f"hf:{tmp_path}")


def test_a_diffusion_model_denoises_in_one_step(hub):
    denoiser = sj.load_denoiser(f"hf:{hub}/ddpm")
    assert [denoiser.step(sigma) for sigma in (0.25, 0.5, 1)] == [145, 259, 396]
    pipeline = diffusers.DDPMPipeline.from_pretrained(hub / "ddpm")
    x = np.random.default_rng(0).normal(0.5, 0.3, (2, 16, 16, 3)).astype(np.float32)
    z = pipeline.scheduler.alphas_cumprod[145].sqrt() * torch.tensor(2 * x - 1).permute(0, 3, 1, 2)
    step = pipeline.scheduler.step(pipeline.unet(z, 145).sample, 145, z)
    expected = (step.pred_original_sample.detach().permute(0, 2, 3, 1).numpy() + 1) / 2
    np.testing.assert_allclose(denoiser(x, 0.25), expected, atol=1e-4)
    with pytest.raises(ValueError, match="not an unconditional diffusion model"):
        sj.load_denoiser(f"hf:{hub}/resnet")


def test_an_adapted_model_opens_again_and_refuses_its_own_inputs(hub, tmp_path):
    photos, model, log = hub / "photos", tmp_path / "model", tmp_path / "log.tsv"
    front = "--denoiser", f"hf:{hub}/ddpm"
    ok("adapt", photos, f"hf:{hub}/resnet", model, "--sigma", 0.5, *front)
    ok("certify", photos, model, 0.5, log, "--radii", "0.1,0.25", "--N", 100, *front)
    meta = sj.results.read_log(log).meta
    assert (meta["model_source"], meta["denoiser"]) == ("hf:resnet", "hf:ddpm")
    assert meta["class_names"] == CLASSES
    assert str(tmp_path.parent) not in json.dumps(meta) + (model / "model.json").read_text()
    again = "certify", photos, model, 0.5, tmp_path / "train.tsv", "--split", "train"
    assert "was adapted on 6" in refused(*again, *front)
    before, after = (adapt(*sj.load_model(name)[:2]) for name in (f"hf:{hub}/resnet", model))
    assert_trees_equal(before.weights, after.weights)
    changed = {name for name, old in before.state.items() if (old != after.state[name]).any()}
    assert {name.split(".")[-1] for name in changed} == {"running_mean", "running_var"}


@pytest.mark.slow
def test_a_denoiser_is_tuned_and_attacked_through_a_hub_model(hub, tmp_path):
    source = f"hf:{hub}/resnet"
    training = "train", hub / "photos", "denoiser", tmp_path, "--sigma", 0.25, "--epochs", 2
    ok(*training, "--classifier", source)
    x, model = np.full((1, 16, 16, 3), 0.5, np.float32), sj.load_model(source)[:2]
    moved = sj.attack(KEY, *model, x, [0], 0.5, sigma=0.25, steps=1, draws=8, denoiser=tmp_path)
    assert np.linalg.norm(moved - x) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.slow
def test_the_manuals_commands_run_on_a_tiny_model(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(hub / "photos/test", "photos")
    shutil.copytree(hub / "photos/train", "other-photos")
    page = (ROOT / "docs/off-the-shelf.md").read_text("utf-8")
    for line in re.findall(r"^smoothjax ((?:scan|certify|report|adapt) .*)", page, re.MULTILINE):
        few = {"scan": " --N 4 --sigmas 0.5", "certify": " --N 64"}.get(line.split()[0], "")
        ok(*shlex.split(re.sub(r"hf:\S+", f"hf:{hub}/resnet", line) + few))
    assert "pretrained:photos" in (tmp_path / "report.html").read_text()
    assert sj.results.read_log("adapted.tsv").meta["denoiser"] == "pretrained:photos"
