"""Other projects' own ways to compile, under `install()`, on pretrained models. Each is compared with eager."""

import contextlib
import copy

import accelerate
import huggingface_hub
import lightning
import pytest
import sentence_transformers
import timm
import torch
import transformers
from torch.testing import assert_close

import cdynamo

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A compiler should not change the answer.", "Short.", "It rained all day, so we stayed in and read.", "Good!"]
CLOSE = {"rtol": 1e-3, "atol": 1e-4}

pytestmark = pytest.mark.filterwarnings("ignore")


def downloaded(name):
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors")
    except (huggingface_hub.errors.HfHubHTTPError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


@contextlib.contextmanager
def our_kernels(at_least):
    """Requires that many launches of generated code in the block, and more of those than of ATen."""
    cdynamo.install()
    cdynamo._C.profile_new_code(True)
    try:
        yield
        launches = [launch for _, _, launches in cdynamo._C.take_graph_reports() for launch in launches]
    finally:
        cdynamo._C.profile_new_code(False)
        cdynamo.uninstall()
    generated, aten = (sum(runs for _, is_aten, _, runs, _ in launches if is_aten == kind) for kind in (False, True))
    assert generated >= at_least and generated > aten


def batches():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(20, 8, generator=generator), torch.randint(3, (20,), generator=generator)
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*rows), batch_size=8)


def layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(16, 3))


def test_trainer_trains_evaluates_and_saves_plain_weights(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(downloaded(ENCODER))
    rows = [{**tokenizer(text), "label": index % 2} for index, text in enumerate(TEXTS * 2)]

    def train(name, **arguments):
        transformers.set_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER)
        settings = transformers.TrainingArguments(
            tmp_path / name, per_device_train_batch_size=3, num_train_epochs=1, optim="sgd", learning_rate=0.01,
            use_cpu=True, save_strategy="no", report_to=[], disable_tqdm=True, **arguments,
        )  # fmt: skip
        trainer = transformers.Trainer(
            model, settings, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer
        )
        losses = trainer.train().training_loss, trainer.evaluate()["eval_loss"]
        trainer.save_model()
        return losses, transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / name).state_dict()

    want = train("eager")
    with our_kernels(at_least=300):
        got = train("compiled", torch_compile=True)
    assert_close(got, want, **CLOSE)


def test_pipeline_classifies_alike():
    classify = transformers.pipeline(
        "text-classification", downloaded("cross-encoder/ms-marco-MiniLM-L6-v2"), device="cpu"
    )
    pairs = [{"text": "What should a compiler do?", "text_pair": text} for text in TEXTS]

    def scores():
        return [row["score"] for row in classify(pairs, function_to_apply="none")]

    want = scores()
    with our_kernels(at_least=100):
        classify.model = torch.compile(classify.model)
        assert_close(scores(), want, **CLOSE)


@pytest.mark.parametrize("how", ["method", "inner model"])
def test_sentence_transformers_embed_alike(how):
    model = sentence_transformers.SentenceTransformer(downloaded(ENCODER), device="cpu")
    want = model.encode(TEXTS, batch_size=2)
    with our_kernels(at_least=60):
        if how == "method":
            model.compile()
        else:
            model[0].model = torch.compile(model[0].model)
        assert_close(model.encode(TEXTS, batch_size=2), want, **CLOSE)


def test_timm_classifies_alike_and_unwraps():
    model = timm.create_model(f"hf-hub:{downloaded('timm/resnet18.a1_in1k')}", pretrained=True).eval()
    images = torch.rand(2, 3, 96, 96)
    with our_kernels(at_least=20), torch.inference_mode():
        compiled = torch.compile(model)
        assert_close(compiled(images), model(images), **CLOSE)
        assert timm.utils.get_state_dict(compiled).keys() == model.state_dict().keys()


def test_accelerate_trains_alike_and_unwraps():
    def train(**arguments):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerator, plain = accelerate.Accelerator(cpu=True, **arguments), layers()
        model, optimizer, loader = accelerator.prepare(plain, torch.optim.SGD(plain.parameters(), 0.1), batches())
        for x, y in loader:
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
            optimizer.step()
        assert accelerator.unwrap_model(model, keep_torch_compile=False) is plain
        return copy.deepcopy(plain.state_dict())

    want = train(dynamo_backend="no")
    with our_kernels(at_least=15):
        assert_close(train(dynamo_backend="inductor"), want, **CLOSE)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def training_step(self, batch, _index):
        loss = torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightning_trains_alike_and_saves_a_plain_checkpoint(tmp_path):
    def train(wrap):
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False, enable_progress_bar=False
        )
        trainer.fit(wrap(Classifier()), batches())
        trainer.save_checkpoint(tmp_path / "model.ckpt")
        return trainer.callback_metrics["loss"], Classifier.load_from_checkpoint(tmp_path / "model.ckpt").state_dict()

    want = train(lambda model: model)
    with our_kernels(at_least=30):
        assert_close(train(torch.compile), want, **CLOSE)


def test_fabric_compiles_again_around_its_wrapper():
    model, (x, _) = layers().eval(), next(iter(batches()))
    with our_kernels(at_least=2):
        assert_close(lightning.Fabric(accelerator="cpu").setup(torch.compile(model))(x), model(x))
