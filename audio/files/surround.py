"""Lossy codecs give channels their meaning by their number, and treat a subwoofer's as one."""

from audiobayes.audio.files.description import SPEAKERS, Description

VORBIS_ORDER = {  # of Vorbis and Opus, by the number of channels
    1: ("FC",),
    2: ("FL", "FR"),
    3: ("FL", "FC", "FR"),
    4: ("FL", "FR", "BL", "BR"),
    5: ("FL", "FC", "FR", "BL", "BR"),
    6: ("FL", "FC", "FR", "BL", "BR", "LFE"),
    7: ("FL", "FC", "FR", "SL", "SR", "BC", "LFE"),
    8: ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "LFE"),
}


def ogg_speakers(like: Description) -> tuple[str, ...]:
    """What Ogg takes this many channels for, in WAV's order. None above 8."""
    return tuple(sorted(VORBIS_ORDER.get(like.channels, ()), key=SPEAKERS.index))


def suits_ogg(like: Description) -> bool:
    """Whether each channel would play from its own speaker. The surround pair of 5.1 goes by two names."""
    return like.channels <= 2 or _sides_as_backs(like.speakers) == _sides_as_backs(ogg_speakers(like)) != ()


def has_true_subwoofer(like: Description) -> bool:
    """Many programs label any six channels 5.1. Only a lossy original shows that there is no more to lose."""
    return like.bit_rate > 0 and "LFE" in like.speakers


def vorbis_columns(like: Description) -> list[int]:
    """The channels in the order that a Vorbis stream holds them."""
    if like.channels not in VORBIS_ORDER:
        return list(range(like.channels))
    return [ogg_speakers(like).index(name) for name in VORBIS_ORDER[like.channels]]


def check_channels_survive(like: Description) -> None:
    """Refuse what Vorbis or AAC would play from the wrong speakers, or filter."""
    advice = "write .opus, .flac or .wav"
    if like.subtype == "VORBIS" and like.speakers and like.channels in VORBIS_ORDER and not suits_ogg(like):
        raise ValueError(f"Vorbis has no layout for the speakers {' '.join(like.speakers)}: {advice}")
    takes_subwoofer = {"VORBIS": like.channels == 6, "AAC": like.channels >= 6 or "LFE" in like.speakers}
    if takes_subwoofer.get(like.subtype) and not has_true_subwoofer(like):
        raise ValueError(f"one of its {like.channels} channels would be filtered as a subwoofer's: {advice}")


def _sides_as_backs(speakers: tuple[str, ...]) -> tuple[str, ...]:
    return speakers if len(speakers) > 6 else tuple({"SL": "BL", "SR": "BR"}.get(name, name) for name in speakers)
