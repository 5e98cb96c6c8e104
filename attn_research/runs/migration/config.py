"""A config from a record of format 1, as today's records hold it."""

from attn_research.runs.settings import Settings, with_settings

# The fields that the first release lacked, with the values that give its behaviour.
_ADDED: dict[str, Settings] = {
    "model": {
        "kv_heads": None,
        "attention": [],
        "mixer": None,
        "feed_forward": None,
        "normaliser": None,
        "wiring": None,
        "pattern": [],
        "encoder_layers": None,
        "output": None,
        "initialisation": None,
    },
    "optimizer": {"method": None},
    "train": {"loss": None},
    "decode": {"early_stop": False},
}
# An empty slot stood for the paper's part.
_PAPERS = {"optimizer": {"method": "Adam"}, "train": {"loss": "CrossEntropy"}}


def migrated(stored: Settings) -> Settings:
    config: Settings = {"metrics": [], "start": None, **stored}
    for section, added in _ADDED.items():
        config[section] = added | config[section]
    for section, slots in _PAPERS.items():
        for slot, part in slots.items():
            config[section][slot] = config[section][slot] or {"@type": part}
    return config


def with_stored_changes(base: Settings, changes: Settings) -> Settings:
    """A row's config, from the `changes` of an old `sweep.json`.

    `base` is already today's, so what its old flags said must be read back from its parts.
    """
    return migrated(with_settings(base, changes))
