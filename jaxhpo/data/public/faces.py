"""Facial expressions: CMU Face Images and SAVEE."""

import io
import re
from pathlib import Path

import numpy as np

from jaxhpo.data import pictures
from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.public.files import File, expect, members
from jaxhpo.errors import InputError, JaxhpoError

CMU_FACES = File(
    "cmu_faces", "faces.tar.gz", "https://archive.ics.uci.edu/dataset/124/cmu+face+images"
)

SAVEE_SOURCE = "http://kahlan.eps.surrey.ac.uk/savee/"
SAVEE_CLIPS = 480
SAVEE_EMOTIONS = {
    "a": "anger",
    "d": "disgust",
    "f": "fear",
    "h": "happiness",
    "n": "neutral",
    "sa": "sadness",
    "su": "surprise",
}
# Matches DC/a1.avi and DC_a01.avi alike.
SAVEE_CLIP = re.compile(
    rf"(?:^|/)(dc|je|jk|kl)[/_]({'|'.join(SAVEE_EMOTIONS)})(\d+)\.(?:avi|mp4|mov|mkv)$"
)
# Our choice: 1,920 frames in all, near the harmony search paper's 1,957.
FRAMES_PER_CLIP = 4
FRAME_SHAPE = (48, 48, 1)


def cmu_faces(data_dir: Path | None) -> Dataset:
    """The 64 x 60 images, labelled by expression and split by person."""
    with CMU_FACES.reading(data_dir) as path:
        files = sorted(members(path, "faces/*/*_2.pgm"))
        expect("half-size images", len(files), 624)
        x = np.stack([pictures.read(io.BytesIO(pgm), (60, 64, 1), str(at)) for at, pgm in files])
        people, _, expressions, *_ = zip(*(at.stem.split("_") for at, _ in files), strict=True)
    return pictures.accept_files(from_arrays(x, expressions, groups=people, name="cmu_faces"))


def savee(data_dir: Path | None, *, by_actor: bool) -> Dataset:
    """Frames from the user's own copy of SAVEE's videos, split by clip or by actor."""
    clips = _savee_clips(data_dir)
    x = np.concatenate([_frames(path) for path in clips.values()])
    actors = [actor for actor, _, _ in clips]
    emotions = [SAVEE_EMOTIONS[emotion] for _, emotion, _ in clips]
    name = "savee_by_actor" if by_actor else "savee"
    dataset = from_arrays(
        x,
        np.repeat(emotions, FRAMES_PER_CLIP),
        validation=0.1,
        test=0.1,
        groups=np.repeat(actors if by_actor else np.arange(len(clips)), FRAMES_PER_CLIP),
        name=name if len(clips) == SAVEE_CLIPS else f"{name} ({len(clips)} of {SAVEE_CLIPS} clips)",
    )
    return pictures.accept_files(dataset)


def _savee_clips(data_dir: Path | None) -> dict[tuple[str, str, int], Path]:
    clips: dict[tuple[str, str, int], Path] = {}
    if data_dir:
        folder = data_dir / "savee" if (data_dir / "savee").is_dir() else data_dir
        for path in sorted(folder.rglob("*")):
            if match := SAVEE_CLIP.search(path.as_posix().lower()):
                # A second copy of a clip is the same clip, or it could land in another split.
                clips.setdefault((match[1], match[2], int(match[3])), path)
    if not clips:
        raise InputError(
            f"SAVEE's videos are missing. Register at {SAVEE_SOURCE} and put them in "
            f"{data_dir or '$JAXHPO_DATA'}/savee, as AudioVisualClip/DC/a1.avi and so on."
        )
    return dict(sorted(clips.items()))


def _frames(path: Path) -> np.ndarray:
    """Return the central squares of frames spread evenly over a clip."""
    try:
        import av
    except ImportError as error:
        raise JaxhpoError("Reading videos needs PyAV: pip install 'jaxhpo[video]'.") from error

    try:
        with av.open(str(path)) as video:
            promised = video.streams.video[0].frames
            frames = list(video.decode(video=0))
        # A cut-off file decodes without complaint, but its header still has the full count.
        if not frames or len(frames) < 0.9 * promised:
            raise ValueError(f"{len(frames)} of its {promised} frames can be read")
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise InputError(
            f"{path} is truncated, damaged or no video ({error}). Get it again from {SAVEE_SOURCE}"
        ) from error
    squares = []
    for position in (np.arange(FRAMES_PER_CLIP) + 0.5) / FRAMES_PER_CLIP:
        image = frames[int(position * len(frames))].to_image()
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        square = image.crop((left, top, left + side, top + side))
        squares.append(pictures.read(square, FRAME_SHAPE, str(path)))
    return np.stack(squares)
