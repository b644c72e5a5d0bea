"""Running the frozen encoder: words in, a vector for each out. Stored models depend on these rules.

The weights stay mapped from their file, so the ranks of a node share one copy.
"""

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np
import torch
import transformers

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Column, offsets_of
from hpcstruct.formats.text.sentences.spelling import plain

_DEPTHS = (5 / 12, 8 / 12)
"""A word's vector joins those of the layers at these depths. Later ones know less of syntax."""
_MOST_PIECES = 32
_BATCH_PIECES, _PADDED_SHARE = 1024, 1.25


def gpu_for(node_rank: int) -> str:
    if not torch.cuda.is_available():
        raise InputError("--device cuda finds no GPU. Install torch's CUDA build, or leave it out.")
    return f"cuda:{node_rank % torch.cuda.device_count()}"


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """A rank has one core, and sums that threads share would depend on how many there are."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Encoder:
    def __init__(self, folder: str, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            config = transformers.AutoConfig.from_pretrained(folder, **local)
            self._layers = [max(round(depth * config.num_hidden_layers), 1) for depth in _DEPTHS]
            config.num_hidden_layers = self._layers[-1]
            model, found = transformers.AutoModel.from_pretrained(
                folder, config=config, use_safetensors=True, output_loading_info=True, **local
            )
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, add_prefix_space=True, **local
            )
        except Exception as error:  # Each file has its own library, with its own errors.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise bad_file(folder, f"it cannot be loaded ({reason})", "Download it again") from None
        self._ends = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        is_whole = all("pooler" in name for name in found["missing_keys"])
        if (
            None in self._ends
            or not is_whole
            or len(self._tokenizer) < 10
            or config.is_encoder_decoder
        ):
            cause = "this is not a whole text encoder with its tokeniser"
            raise bad_file(folder, cause, "Give one like BERT, RoBERTa or XLM-RoBERTa")
        self._model, self._device = model.eval().to(device), torch.device(device)
        self._window = min(self._tokenizer.model_max_length, config.max_position_embeddings - 2) - 2
        self.width = config.hidden_size * len(self._layers)

    def unknown_share(self, words: Column) -> float:
        """The share of the words that have an unknown piece, or that are spelt out in bytes."""
        pieces, unknown = self._pieces(words.names), self._tokenizer.unk_token_id
        is_known = [
            unknown not in own and len(own) <= len(name) + 1 + (len(name) > 1)
            for name, own in zip(words.names, pieces, strict=True)
        ]
        return 1 - float(np.mean(np.array(is_known)[words.ids]))

    def __call__(self, words: Column, offsets: Array, heed: Callable[[], object] = int) -> Array:
        """Float16 [words, width]: the mean of each word's pieces. Each batch calls `heed`."""
        by_name = self._pieces(words.names)
        own = [by_name[each] for each in words.ids.tolist()]
        pieces, bounds = (
            np.fromiter(chain(*own), np.int64),
            offsets_of(np.array(list(map(len, own)))),
        )
        windows = [w for ends in pairwise(bounds[offsets].tolist()) for w in self._windows(*ends)]
        windows.sort(key=lambda window: len(window[0]))
        vectors = np.empty((len(pieces), self.width), np.float32)
        for batch in _batches(windows):
            heed()
            states = self._states([pieces[seen.start : seen.stop] for seen, _ in batch])
            for row, (seen, kept) in zip(states, batch, strict=True):
                first = 1 + kept.start - seen.start
                vectors[kept.start : kept.stop] = row[first : first + len(kept)]
        return (np.add.reduceat(vectors, bounds[:-1]) / np.diff(bounds)[:, None]).astype(np.float16)

    def _pieces(self, words: list[str]) -> list[list[int]]:
        """A word without any gets the unknown piece, and a very long one keeps its two ends."""
        tokenizer, half = self._tokenizer, _MOST_PIECES // 2
        found = tokenizer(
            [[plain(word).encode(errors="replace").decode()] for word in words],
            is_split_into_words=True,
            add_special_tokens=False,
            split_special_tokens=True,
        )["input_ids"]
        for word, own in zip(words, found, strict=True):
            # A mark mostly clings to its word, so it does without a piece for the space before it.
            if len(own) > 1 and not word[0].isalnum() and not tokenizer.decode(own[:1]).strip():
                del own[0]
            own[half:-half] = []
        return [own or [tokenizer.unk_token_id or 0] for own in found]

    def _windows(self, first: int, end: int) -> Iterator[tuple[range, range]]:
        """The pieces that each pass sees, and those among them whose vectors it gives."""
        margin = self._window // 4 if end - first > self._window else 0
        for start in range(first, end, self._window - 2 * margin):
            stop = min(start + self._window - 2 * margin, end)
            yield range(max(start - margin, first), min(stop + margin, end)), range(start, stop)

    def _states(self, rows: list[Array]) -> Array:
        ids = np.full((len(rows), len(rows[-1]) + 2), self._tokenizer.pad_token_id or 0)
        mask = np.arange(ids.shape[1]) < np.array([[len(row) + 2] for row in rows])
        for line, row in zip(ids, rows, strict=True):
            line[: len(row) + 2] = self._ends[0], *row, self._ends[1]
        with one_thread(), torch.inference_mode(), low_precision(self._device.type):
            inputs = (torch.from_numpy(each).to(self._device) for each in (ids, mask))
            states = self._model(*inputs, output_hidden_states=True).hidden_states
            return torch.cat([states[layer] for layer in self._layers], -1).float().cpu().numpy()


def low_precision(device: str = "cpu") -> torch.autocast:
    """Products in bfloat16, where the processor has instructions for them. No copy is kept."""
    is_quick = torch.cuda.is_bf16_supported() if device == "cuda" else _has_bfloat16()
    return torch.autocast(device, torch.bfloat16, enabled=is_quick, cache_enabled=False)


def _has_bfloat16() -> bool:
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _batches(windows: list[tuple[range, range]]) -> Iterator[list[tuple[range, range]]]:
    """Runs of windows of similar length. They come sorted by it."""
    batch: list[tuple[range, range]] = []
    for window in windows:
        size = len(batch) * (len(window[0]) + 2)
        is_ragged = batch and len(window[0]) > _PADDED_SHARE * len(batch[0][0]) + 2
        if size > _BATCH_PIECES or (is_ragged and size > _BATCH_PIECES // 4):
            yield batch
            batch = []
        batch.append(window)
    yield batch
