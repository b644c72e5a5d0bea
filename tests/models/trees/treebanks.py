"""Random treebanks, and plain definitions of what a tree is."""

from hpcstruct.formats.text.reading import read_corpus


def random_heads(random, length):
    """Any single-rooted tree, projective or not."""
    order = (random.permutation(length) + 1).tolist()
    heads = [0] * length
    for place, word in enumerate(order[1:], 1):
        heads[word - 1] = order[random.integers(place)]
    return heads


def ancestors(heads, word):
    found = []
    while word:
        found.append(word)
        word = heads[word - 1]
        assert len(found) <= len(heads), "a cycle"
    return found


def crossing_words(heads):
    """The dependents of the non-projective arcs."""
    return [
        word
        for word, head in enumerate(heads, 1)
        if head
        and any(
            head not in ancestors(heads, w) for w in range(min(head, word) + 1, max(head, word))
        )
    ]


def is_tree(heads):
    return heads.count(0) == 1 and all(ancestors(heads, w + 1) for w in range(len(heads)))


def write_treebank(path, random, trees):
    """`trees` holds (heads, relations). Words come from so few types that states often merge."""
    lines = []
    for heads, relations in trees:
        for word, (head, relation) in enumerate(zip(heads, relations, strict=True), 1):
            form, tag, case = (random.choice(list(kinds)) for kinds in ("aAbc", "NV", "xy"))
            fields = word, form, form * 2, tag, tag + case, f"Case={case}|Number={tag}", head
            lines.append("\t".join(map(str, (*fields, relation, "_", "_"))))
        lines.append("")
    path.write_text("\n".join(lines) + "\n")
    return read_corpus(str(path))


def random_treebank(path, random, lengths, relations, projective=True):
    trees = []
    for length in lengths:
        heads = random_heads(random, length)
        while projective and crossing_words(heads):
            heads = random_heads(random, length)
        trees.append((heads, [random.choice(relations) if head else "root" for head in heads]))
    return write_treebank(path, random, trees)
