"""The public interface: `load` and `Model`, which takes and returns text."""

import copy
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from html import escape
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from svae import storage
from svae.checkpoint.catalogue import DEFAULT_MODEL, locate_model
from svae.checkpoint.export import export_model
from svae.checkpoint.format import CLASSIFIER_FILE, METADATA_FILE, Checkpoint, load_classifier
from svae.devices import select_device
from svae.errors import InputError
from svae.inference import likelihood
from svae.inference.autoencoder import Autoencoder
from svae.inference.imputer import MAX_FILL_COUNT, Imputer
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT, Output, is_capped
from svae.metrics import compute_cosine_matrix, compute_paired_cosines
from svae.model.classifier import build_pair_features
from svae.text.gaps import parse_gaps
from svae.text.tokenizer import Words, check_length

if TYPE_CHECKING:
    import pandas as pd

MAX_BEAM_SIZE = 100
MAX_SAMPLE_COUNT = 1_000
MAX_OUTPUT_COUNT = 100_000  # per call to `sample` or `interpolate`
MAX_SEED = 2**32 - 1
DEFAULT_TEMPERATURE, MAX_TEMPERATURE = 0.7, 10.0
DEFAULT_INTERPOLATION, INTERPOLATION_METHODS = "slerp", ("slerp", "linear")

NO_PRIOR_MESSAGE = "An AE has no prior: its latents were not trained to match these samples."
NO_KL_MESSAGE = "An AE's latent is deterministic, so it has no KL, ELBO or likelihood."

_KIND_DESCRIPTIONS = {
    "ae": "AE: its latent is a point, so it has no KL, no likelihood and no prior",
    "vae": "VAE: its latent is a Gaussian",
    "svae": "SVAE: a VAE whose encoder also reads a weighted sum of the words",
}

Sentences = str | Iterable[str]  # one string is one sentence


def load(model: str | Path | None = None, device: str | torch.device | None = None) -> "Model":
    """Return the `Model` for `model`: a name in `svae.models()`, a directory or an `hf://` URL.

    The defaults are `"svae-medium"` and, for `device`, a GPU if there is one. Raises `InputError`
    if the checkpoint is missing or damaged, or if `device` is unavailable.
    """
    return Model(locate_model(DEFAULT_MODEL if model is None else model), select_device(device))


class Model:
    """A trained AE, VAE or SVAE. Z is its latent size, and one string counts as one sentence.

    `beam` is the beam size, `samples` the number of posterior draws, and `seed` their RNG seed.
    Methods raise `InputError` for a sentence that cannot be encoded or an argument out of range.
    """

    def __init__(
        self, directory: Path, device: torch.device, checkpoint: Checkpoint | None = None
    ) -> None:
        self.directory = directory
        self.checkpoint = checkpoint or Checkpoint.load(directory)
        self.architecture = self.checkpoint.architecture
        self.vocabulary = self.checkpoint.embeddings.vocabulary
        self.tokenizer = self.vocabulary.tokenizer
        self.device = device
        network = self.checkpoint.load_network().to(device).eval()
        # Only `--preset paper` is untied, and an untied decoder has no key for a new word.
        self.autoencoder = Autoencoder(network, self.vocabulary, self.architecture.tied)

    def with_closed_vocabulary(self) -> Self:
        """Return a model with the same weights that encodes every unknown word as `<unk>`.

        That is the paper's protocol, which a model trained with `--preset paper` always follows.
        """
        model = copy.copy(self)
        model.autoencoder = replace(self.autoencoder, open_vocabulary=False)
        return model

    def __repr__(self) -> str:
        return f"<{self.architecture.kind.upper()} from {self.directory} on {self.device}>"

    def _repr_html_(self) -> str:
        style = "style='text-align: left'"
        rows = (
            f"<tr><th {style}>{name}</th><td {style}>{escape(text)}</td></tr>"
            for name, text in self.summary().items()
        )
        return f"<table>{''.join(rows)}</table>"

    def summary(self) -> dict[str, str]:
        """Return a description of the model and its training, which a notebook shows as a table."""
        architecture = self.architecture
        weight_count = sum(array.size for array in self.checkpoint.weights.values())
        return {
            "Kind": _KIND_DESCRIPTIONS[architecture.kind],
            "Size": f"{architecture.latent_size} latent units, {architecture.hidden_size} hidden "
            f"units, {weight_count:,} weights",
            "Vocabulary": f"{len(self.vocabulary):,} tokens, cut by {self.tokenizer.option}",
            **_describe_training(self.checkpoint),
            "Place": f"{self.directory}, on {self.device}",
        }

    def save(self, directory: str | Path) -> None:
        """Write a self-contained copy and a model card to the new or empty `directory`."""
        export_model(self.checkpoint, Path(directory).expanduser(), self.summary())

    def encode(
        self, sentences: Sentences, samples: int = 0, seed: int = 0, errors: str = "raise"
    ) -> np.ndarray:
        """Return latents [n, Z] of `sentences`: the posterior mean, or that of `samples` draws.

        With `errors="nan"`, a sentence that cannot be encoded gives a row of NaN.
        """
        check_choice("errors", errors, ("raise", "nan"))
        if errors == "raise":
            return self._encode_tokenized(self.tokenize_sentences(sentences), samples, seed)
        texts, tokenized = to_sentence_list(sentences), {}
        for row, text in enumerate(texts):
            with suppress(InputError):
                tokenized[row] = self.tokenizer.tokenize_sentence(text)
        latents = np.full((len(texts), self.architecture.latent_size), np.nan, np.float32)
        latents[list(tokenized)] = self._encode_tokenized(list(tokenized.values()), samples, seed)
        return latents

    def _encode_tokenized(self, sentences: list[Words], samples: int, seed: int = 0) -> np.ndarray:
        check_int_range("samples", samples, 0, MAX_SAMPLE_COUNT)
        check_int_range("seed", seed, 0, MAX_SEED)
        return self.autoencoder.encode_sentences(sentences, samples, seed)

    def posterior(self, sentences: Sentences) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation [n, Z] for `sentences`. An AE's deviation is 0."""
        mean, log_variance = self.autoencoder.compute_posterior(self.tokenize_sentences(sentences))
        deviation = torch.zeros_like(mean) if log_variance is None else (log_variance / 2).exp()
        return mean.numpy(), deviation.numpy()

    def decode(
        self,
        latents: ArrayLike,
        beam: int = DEFAULT_BEAM_SIZE,
        top_p: float | None = None,
        seed: int = 0,
        allow_unknown: bool = True,
    ) -> list[str]:
        """Return the most probable sentence, of at most 40 words, for each of `latents` [n, Z].

        With `top_p`, nucleus sampling from `seed` replaces the beam search. That, or
        `allow_unknown=False`, excludes `<unk>`.
        """
        check_int_range("seed", seed, 0, MAX_SEED)
        array = self.validate_latents(latents)
        if top_p is None:
            return self._search_texts(array, beam, allow_unknown=allow_unknown)
        check_float_range("top_p", top_p, 0, 1)
        outputs = self.autoencoder.sample_outputs(array, float(top_p), seed)
        return [self.tokenizer.join(words) for words in outputs]

    def _search_texts(self, latents: np.ndarray, beam: int, **options: Any) -> list[str]:
        check_int_range("beam", beam, 1, MAX_BEAM_SIZE)
        outputs = self.autoencoder.decode_latents(latents, beam, **options)
        return [self.tokenizer.join(words) for words in outputs]

    def reconstruct(
        self, sentences: Sentences, beam: int = DEFAULT_BEAM_SIZE, samples: int = 0, seed: int = 0
    ) -> list[str]:
        """Return `sentences` encoded and decoded. The paper uses `samples=5`.

        Unlike `decode`, this can output a sentence's own unknown words.
        """
        tokenized = self.tokenize_sentences(sentences)
        latents = self._encode_tokenized(tokenized, samples, seed)
        return self._search_texts(latents, beam, sources=tokenized)

    def sample(
        self,
        count: int = 10,
        seed: int = 0,
        beam: int = DEFAULT_BEAM_SIZE,
        temperature: float = DEFAULT_TEMPERATURE,
        top_p: float | None = None,
    ) -> list[str]:
        """Return `count` sentences without `<unk>`, decoded from the Gaussian prior. An AE warns.

        `temperature` is the prior's standard deviation, and `top_p` is as in `decode`.
        """
        check_int_range("count", count, 0, MAX_OUTPUT_COUNT)
        check_int_range("seed", seed, 0, MAX_SEED)
        check_float_range("temperature", temperature, 0, MAX_TEMPERATURE)
        if not self.architecture.variational:
            warnings.warn(NO_PRIOR_MESSAGE, stacklevel=2)
        latents = float(temperature) * self.autoencoder.sample_prior(count, seed)
        return self.decode(latents, beam, top_p, seed, allow_unknown=False)

    def interpolate(
        self,
        first: str,
        second: str,
        steps: int = 7,
        beam: int = DEFAULT_BEAM_SIZE,
        method: str = DEFAULT_INTERPOLATION,
    ) -> list[str]:
        """Decode `steps` latents from `first` to `second`, both included.

        `method` is `"slerp"` or `"linear"`. The outputs can contain both sentences' unknown words.
        """
        tokenized = self.tokenize_sentences([first, second])
        start, end = self.autoencoder.encode_sentences(tokenized)
        latents = interpolate_latents(start, end, steps, method)
        return self._search_texts(latents, beam, sources=[tokenized[0] + tokenized[1]] * steps)

    def log_probability(self, sentences: Sentences, latents: ArrayLike) -> np.ndarray:
        """Return log p(x | z) [n] in nats for each of `sentences` and its row of `latents`.

        A single latent applies to every sentence. Unknown words are scored as in `candidates`.
        """
        tokenized, array = self.tokenize_sentences(sentences), self.validate_latents(latents)
        if len(array) not in (1, len(tokenized)):
            raise InputError(
                f"Got {len(tokenized)} sentences and {len(array)} latents. "
                "Give one latent for each sentence, or one for all."
            )
        array = np.broadcast_to(array, (len(tokenized), array.shape[1]))
        return self.autoencoder.compute_sentence_log_probs(tokenized, array)

    def score(self, sentences: Sentences, samples: int = 0, seed: int = 0) -> "pd.DataFrame":
        """Return `words` (a count), `reconstruction`, `kl` and `elbo` (nats) for `sentences`.

        `reconstruction` is the negative log-likelihood under one posterior draw, or the mean over
        `samples` draws, which add `log_likelihood`. An AE warns, and its other scores are NaN.
        """
        import pandas as pd

        check_int_range("samples", samples, 0, MAX_SAMPLE_COUNT)
        check_int_range("seed", seed, 0, MAX_SEED)
        tokenized = self.tokenize_sentences(sentences)
        if not self.architecture.variational:
            warnings.warn(NO_KL_MESSAGE, stacklevel=2)
        scores = likelihood.score_sentences(self.autoencoder, tokenized, max(1, samples), seed)
        names = ["reconstruction", "kl", "elbo", *(["log_likelihood"] if samples else [])]
        lengths = np.array([len(words) for words in tokenized], dtype=int)
        index = sentences.index if isinstance(sentences, pd.Series) else None
        return pd.DataFrame({"words": lengths} | {n: getattr(scores, n) for n in names}, index)

    def direction(self, before: Sentences, after: Sentences, paired: bool = True) -> np.ndarray:
        """Return the mean latent [Z] of `after` minus that of `before`.

        They are sentence pairs, or with `paired=False` two groups of any sizes.
        """
        starts, ends = self.encode(before), self.encode(after)
        if paired:
            check_pair_counts(len(starts), len(ends), min_count=1)
            return (ends - starts).mean(axis=0)
        if not len(starts) or not len(ends):
            raise InputError(
                f"The groups have {len(starts)} and {len(ends)} sentences. Give at least 1 in each."
            )
        return ends.mean(axis=0) - starts.mean(axis=0)

    def influence(
        self, sentence: str, output: str | Iterable[str] | None = None, blank: bool = False
    ) -> "pd.DataFrame":
        """Return each output word's (column) drop in log-probability without each word (row).

        `output` is a text or its words, by default the reconstruction of `sentence`. With `blank`,
        the mean embedding replaces the input word, so that the other words keep their positions.
        """
        import pandas as pd

        words = self.tokenizer.tokenize_sentence(sentence)
        if output is None:
            latent = self.autoencoder.encode_sentences([words])
            targets = self.autoencoder.decode_latents(latent, sources=[words])[0]
        elif isinstance(output, str):
            targets = self.tokenizer.tokenize_sentence(output, "The output")
        else:
            check_length(targets := to_sentence_list(output), "The output")
            if not targets or not all(isinstance(word, str) for word in targets):
                raise InputError("The output is not a list of words. Give one, or a sentence.")
        drops = likelihood.compute_influence(self.autoencoder, words, targets, blank)
        return pd.DataFrame(drops, pd.Index(words, name="input"), pd.Index(targets, name="output"))

    def candidates(
        self,
        sentence: str,
        beam: int = DEFAULT_BEAM_SIZE,
        samples: int = 0,
        keep: int | None = None,
    ) -> list[Output]:
        """Return the best `keep` reconstructions of `sentence`, by default the whole beam."""
        check_int_range("beam", beam, 1, MAX_BEAM_SIZE)
        check_int_range("keep", keep := beam if keep is None else keep, 1, MAX_BEAM_SIZE)
        latent = self.encode([sentence], samples)
        words = self.tokenizer.tokenize_sentence(sentence)
        if keep == 1 and (output := self.autoencoder.try_exact_reconstruction(latent, words)):
            return [output]
        return self.autoencoder.search_outputs(latent, beam, keep, sources=[words])[0]

    def similarity(self, first: Sentences, second: Sentences) -> np.ndarray:
        """Return the cosines between the latents of `first` (rows) and `second` (columns)."""
        rows = self.encode(first)
        return compute_cosine_matrix(rows, rows if second is first else self.encode(second))

    def attention(self, sentence: str) -> "pd.DataFrame":
        """Return the word weights of eq. 7 and 8 for `sentence`. Only an SVAE uses them."""
        import pandas as pd

        words = self.tokenizer.tokenize_sentence(sentence)
        weights = self.autoencoder.compute_attention(self.autoencoder.embed_words(words))
        columns = {"forward": weights.forward, "backward": weights.backward, "weight": weights.mean}
        return pd.DataFrame({"word": words} | {k: v[0].cpu().numpy() for k, v in columns.items()})

    def impute(self, sentence: str, top_k: int = 5) -> "pd.DataFrame":
        """Return the `top_k` best fills of `sentence`: `___` is a word, a final `...` the rest."""
        import pandas as pd

        check_int_range("top_k", top_k, 1, MAX_FILL_COUNT)
        fills = self.imputer.fill_gaps(parse_gaps(sentence, tokenizer=self.tokenizer), top_k)
        rows = [(fill.text, fill.probability) for fill in fills]
        return pd.DataFrame(rows, columns=["text", "probability"])

    @torch.no_grad()
    def paraphrase(self, first: Sentences, second: Sentences) -> np.ndarray:
        """Return the probability that each pair from `first` and `second` is a paraphrase.

        The classifier's negative examples are unrelated sentences, and copies with 20% of the
        words replaced at random. It detects shared content, not contradiction.
        """
        left = torch.from_numpy(self.encode(first, DEFAULT_SAMPLE_COUNT))
        right = torch.from_numpy(self.encode(second, DEFAULT_SAMPLE_COUNT))
        check_pair_counts(len(left), len(right))
        return self.classifier(build_pair_features(left, right)).sigmoid().numpy()

    def is_capped(self, output: str) -> bool:
        """Return whether the 40-word limit ended `output`, a text that this model decoded."""
        return is_capped(self.tokenizer.split_output(output))

    def unknown_words(self, sentence: str) -> list[str]:
        """Return the words of `sentence` that are not in the vocabulary."""
        return self.vocabulary.find_unknown_words(self.tokenizer.tokenize_sentence(sentence))

    @cached_property
    def imputer_checkpoint(self) -> Checkpoint:
        path = self.checkpoint.imputer_path
        self._require_file(f"{path}/{METADATA_FILE}", "imputer", task="imputation")
        return Checkpoint.load(self.directory / path)

    @cached_property
    def imputer(self) -> Imputer:
        network = self.imputer_checkpoint.load_network().to(self.device).eval()
        return Imputer(network, self.imputer_checkpoint.embeddings.vocabulary)

    @cached_property
    def classifier(self) -> torch.nn.Module:
        self._require_file(CLASSIFIER_FILE, "paraphrase classifier", task="paraphrase")
        return load_classifier(self.checkpoint)

    def _require_file(self, path: str, name: str, task: str) -> None:
        if not storage.resolve_pending_path(self.directory / path).exists():
            raise InputError(
                f"{self.directory} has no {name}. "
                f"Add one with: svae train FILE --task {task} --out {self.directory}"
            )

    def validate_latents(self, latents: ArrayLike) -> np.ndarray:
        """Return `latents` as a float32 array [n, Z], or raise `InputError`."""
        size = self.architecture.latent_size
        remedy = f"Give an array of shape (n, {size}), such as encode returns."
        try:
            array = np.ascontiguousarray(np.atleast_2d(to_float_array(latents)))
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"The latents are not an array of numbers. {remedy}") from None
        if array.shape[1:] != (size,):
            raise InputError(f"The latents have shape {to_float_array(latents).shape}. {remedy}")
        if not (np.abs(array) < 1e12).all():  # larger values overflow in the decoder
            raise InputError(f"A latent value is not finite or exceeds 1e12. {remedy}")
        return array

    def tokenize_sentences(self, sentences: Sentences) -> list[Words]:
        """Tokenize `sentences`, or raise `InputError` with the number of the first invalid one."""
        if isinstance(sentences, str):
            return [self.tokenizer.tokenize_sentence(sentences)]
        return [
            self.tokenizer.tokenize_sentence(text, f"Sentence {number}")
            for number, text in enumerate(to_sentence_list(sentences), 1)
        ]


def _describe_training(checkpoint: Checkpoint) -> dict[str, str]:
    """Return the rows of `Model.summary` that come from the training record of `checkpoint`."""
    if not (training := checkpoint.training):
        return {"Training": "None: its weights are random"}
    settings, scores = training["settings"], training["validation"]
    preset = settings["preset"].replace("default", "copier")  # the stored name up to 0.3.0
    recipe, validation = f"The {preset} preset", f"BLEU {scores['bleu']:.1f}"
    if checkpoint.architecture.variational:
        recipe += f", with a KL weight of {settings['kl_weight']:g}"
        validation += f", KL {scores['kl']:.1f} nats"
    if parent := training["data"].get("init_from"):  # a fingerprint; `parent` is absent in 0.3.0
        name = training["data"].get("parent") or f"the model {parent}"
        recipe = f"Fine-tuned from {name}. {recipe}"
    return {
        "Recipe": recipe,
        "Training": f"{training['steps']:,} steps in {training['seconds'] / 60:.1f} minutes, "
        f"on {training['data']['sentences']:,} sentences",
        "Validation": validation,
    }


def interpolate_latents(
    start: np.ndarray, end: np.ndarray, steps: int, method: str = DEFAULT_INTERPOLATION
) -> np.ndarray:
    """Return `steps` latents [steps, Z] from `start` to `end`, both included.

    `"slerp"` follows the arc between them (White 2016), whereas `"linear"` reduces the norm.
    """
    check_int_range("steps", steps, 2, MAX_OUTPUT_COUNT)
    check_choice("method", method, INTERPOLATION_METHODS)
    angle = np.arccos(compute_paired_cosines(start, end))
    if method == "linear" or np.sin(angle) < 1e-3:  # collinear latents define no arc
        return np.linspace(start, end, steps, dtype=np.float32)
    weights = np.sin(np.linspace(0, angle, steps))[:, None] / np.sin(angle)
    return (weights[::-1] * start + weights * end).astype(np.float32)


def to_sentence_list(sentences: Sentences) -> list[str]:
    """Convert `sentences` to a list, since a pandas Series is indexed by label, not position."""
    if isinstance(sentences, str):
        return [sentences]
    if not isinstance(sentences, Iterable) or getattr(sentences, "ndim", 1) != 1:
        raise InputError(f"Got {type(sentences).__name__}. Give a flat list of sentences.")
    return list(sentences)


def to_float_array(values: ArrayLike) -> np.ndarray:
    """Convert `values` to float32, including tensors and lists of tensors on any device."""
    if isinstance(values, Tensor):
        return values.detach().float().cpu().numpy()
    if isinstance(values, list | tuple) and any(isinstance(item, Tensor) for item in values):
        values = [to_float_array(item) for item in values]
    return np.asarray(values, dtype=np.float32)


def check_pair_counts(first_count: int, second_count: int, min_count: int = 0) -> None:
    """Raise `InputError` unless `first_count == second_count >= min_count`."""
    if first_count != second_count:
        raise InputError(f"The lists have {first_count} and {second_count} sentences. Give pairs.")
    if first_count < min_count:
        raise InputError(f"Too few pairs of sentences: {first_count}. Give at least {min_count}.")


def check_int_range(name: str, value: int, minimum: int, maximum: int) -> None:
    """Raise `InputError`, naming `name`, unless `value` is an integer in the inclusive range."""
    if not isinstance(value, Integral) or not minimum <= value <= maximum:
        raise InputError(f"{name} is {value!r}. Give an integer from {minimum} to {maximum:,}.")


def check_float_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `InputError`, naming `name`, unless `value` is a number in the inclusive range."""
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        raise InputError(f"{name} is {value!r}. Give a number from {minimum:g} to {maximum:g}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise `InputError`, naming `name`, unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}. Give {' or '.join(map(repr, choices))}.")
