import string

import pytest

from tests.api.samples import column

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def make_encoder(folder, seed):
    """A random BERT with a window of 24 pieces, which knows the sample's words and ASCII."""
    words = sorted({word for each in column("train", "form") for word in each if word.isalpha()})
    letters = [*string.printable[:94], *(f"##{letter}" for letter in string.printable[:62])]
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words])
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=len(pieces), num_hidden_layers=3, max_position_embeddings=28, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("tiny"), 0)


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("other"), 1)
