"""What a tokenizer makes of a data set: the tokens that it does not know, and the texts that it cuts."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import GroupedData, Rows
from asgdro_plugin.data.inputs.texts import Tokens
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.remembered import remembered
from asgdro_plugin.grouping import grouped

log = logging.getLogger(__name__)
TEXTS_PROBED, TEXTS_OF_A_GROUP, LEAST_UNKNOWN = 2000, 100, 10


def warn_of_cut_texts(data: GroupedData) -> None:
    source = data.train.source
    if not (isinstance(source, Tokens) and source.tokenizer.cuts):
        return
    limit = source.tokenizer.frame.length
    lengths = np.array(list(map(len, source.whole_ids(_evenly(data.listing.rows, TEXTS_PROBED)))))
    if share := (lengths > limit).mean():
        lost = np.maximum(lengths - limit, 0).sum() / lengths.sum()
        log.warning(
            "About %.1f%% of the texts are cut at %d tokens, which loses %.1f%% of all tokens. Raise "
            'max_token_length if the model allows, or use "trainable_blocks": 0 with "whole_texts": true.',
            100 * share,
            limit,
            100 * lost,
        )


def refuse_unknown_tokens(data: GroupedData, cache_root: Path) -> None:
    """A group whose script the tokenizer lacks would be scored on next to nothing."""
    source = data.listing.source
    if not isinstance(source, Tokens):
        return
    groups, names = data.listing.groups.codes, data.listing.groups.names
    members = grouped(range(len(groups)), groups.tolist().__getitem__)
    probed = [_evenly(data.listing.rows[places], TEXTS_OF_A_GROUP) for places in members.values()]
    texts = digest(ascii([source.texts_at(rows) for rows in probed]).encode())
    shares = remembered(
        cache_root, f"unknown {source.recipe} {texts.hex()}", partial(_unknown_shares, source, probed)
    )
    worst = int(np.argmax(shares))
    if shares[worst] > source.max_unknown_share:
        code = list(members)[worst]
        whose = f"the group {names[code]!r}" if 0 <= code < len(names) else "the texts"
        raise UserError(
            f"{source.tokenizer.name} does not know {shares[worst]:.0%} of the tokens of {whose}, such as in "
            f"{source.texts_at(probed[worst][:1])[0][:40]!r}. Choose a multilingual backbone, such as "
            "FacebookAI/xlm-roberta-base, or raise max_unknown_share."
        )


def _unknown_shares(source: Tokens, probed: list[Rows]) -> list[float]:
    """For each set of rows. A few unknown tokens in a tiny group count as none."""
    tokenizer = source.tokenizer
    added = tokenizer.frame.opening + tokenizer.frame.closing
    is_marked = tokenizer.loaded.unk_token_id not in (
        tokenizer.loaded.eos_token_id,
        tokenizer.loaded.bos_token_id,
    )
    unknown: Any = tokenizer.loaded.unk_token_id if is_marked else None
    shares = []
    for rows in probed:
        texts = source.whole_ids(rows)
        count = sum(ids.count(unknown) for ids in texts)
        shares.append(count / sum(len(ids) - added for ids in texts) if count >= LEAST_UNKNOWN else 0.0)
    return shares


def _evenly(rows: Rows, most: int) -> Rows:
    return rows[:: -(-len(rows) // most)]
