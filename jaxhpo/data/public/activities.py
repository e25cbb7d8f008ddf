"""Activity recognition: the cuckoo search paper's two smart homes, and a stand-in for its third.

The sizes of the splits are the paper's. The features and the window of ten steps are ours.
"""

import datetime
import io
import re
from pathlib import Path

import numpy as np

from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.public.files import File, expect, members
from jaxhpo.data.windowing import windows

WINDOW = 10

ADLNORMAL = File("casas_adlnormal", "adlnormal.zip", "http://casas.wsu.edu/datasets/adlnormal.zip")
ADLNORMAL_TASKS = ("Phone_Call", "Wash_hands", "Cook", "Eat", "Clean")

KASTEREN_SOURCE = "https://github.com/tcsvn/pyadlml (datasets/kasteren, at commit 58fae5fd)"
KASTEREN_SENSORS = (1, 5, 6, 7, 8, 9, 12, 13, 14, 17, 18, 20, 23, 24)
KASTEREN_ACTIVITIES = {
    0: "unlabelled",
    1: "leave house",
    4: "use toilet",
    5: "take shower",
    10: "go to bed",
    13: "prepare breakfast",
    15: "prepare dinner",
    17: "get drink",
}
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

HAPT = File(
    "uci_hapt",
    "hapt.zip",
    "https://archive.ics.uci.edu/static/public/341/"
    "smartphone+based+recognition+of+human+activities+and+postural+transitions.zip",
    "4ac4ae064227c07045a99551876b54d204837e995e298b6488559e209b3deb09",
)
HAPT_RAW = File("uci_hapt", "hapt_raw.tar.xz", f"{HAPT.source} (save that as hapt.zip instead)")
HAPT_ACTIVITIES = {1: "walking", 2: "walking upstairs", 3: "walking downstairs", 4: "sitting"}
HAPT_PER_CLASS = 1000


def adlnormal(data_dir: Path | None) -> Dataset:
    """CASAS events as one-hot sensors, split 3,000 / 2,000 / 1,425 in the file's order."""
    with ADLNORMAL.reading(data_dir) as path:
        text = b"".join(content for _, content in members(path, "data")).decode()
        events = [line.split() for line in text.splitlines() if line.strip()]
        expect("events", len(events), 6425)
        sensors, sensor = np.unique([event[2] for event in events], return_inverse=True)
        # Only a task's first and last events name it.
        tasks: list[str] = []
        for event in events:
            tasks.append(event[4] if len(event) > 4 else tasks[-1])
        expect("sensors", len(sensors), 25)
    return windows(
        np.eye(len(sensors), dtype=bool)[sensor],
        tasks,
        length=WINDOW,
        pad=True,
        validation=range(3000, 5000),
        test=range(5000, 6425),
        classes=ADLNORMAL_TASKS,
        scale="none",
        name="adlnormal",
    )


def kasteren(data_dir: Path | None) -> Dataset:
    """The first 30,000 minutes of van Kasteren's house, as raw sensor states, in three parts."""
    firings = _intervals("kasterenSenseData.txt", 1319, KASTEREN_SENSORS, data_dir)
    activities = _intervals("kasterenActData.txt", 245, tuple(KASTEREN_ACTIVITIES), data_dir)
    origin = min(firings[:, 0].min(), activities[:, 0].min())

    def minutes(start: int, end: int) -> slice:
        """The authors' slicing, which includes the minute that the end is rounded up to."""
        return slice((start - origin) // 60, -((origin - end) // 60) + 1)

    x, y = np.zeros((30_000, len(KASTEREN_SENSORS)), bool), np.zeros(30_000, int)
    for start, end, sensor in firings:
        x[minutes(start, end), sensor] = True
    for start, end, activity in activities:
        y[minutes(start, end)] = activity
    names = list(KASTEREN_ACTIVITIES.values())
    return windows(
        x,
        np.array(names)[y],
        length=WINDOW,
        pad=True,
        validation=range(10_000, 20_000),
        test=range(20_000, 30_000),
        classes=names,
        scale="none",
        name="kasteren",
    )


def _intervals(name: str, count: int, ids: tuple[int, ...], data_dir: Path | None) -> np.ndarray:
    """Return rows of (start in seconds, end in seconds, position in `ids`)."""
    time = r"\d+-\w{3}-\d{4} \d+:\d+:\d+"
    with File("kasteren_house_a", name, KASTEREN_SOURCE).reading(data_dir) as path:
        text = path.read_text(encoding="utf-8")
        rows = re.findall(rf"^({time})\s+({time})\s+(\d+)", text, re.MULTILINE)
        expect("intervals", len(rows), count)
        expect("closing lines", text.count(f"Length: {count}"), 1)
        return np.array([(_seconds(a), _seconds(b), ids.index(int(id_))) for a, b, id_ in rows])


def _seconds(time: str) -> int:
    # strptime would read the month's name in the user's language.
    day, month, year, *clock = re.split("[- :]", time)
    date = datetime.date(int(year), MONTHS.index(month) + 1, int(day))
    return date.toordinal() * 86_400 + int(np.dot([3600, 60, 1], list(map(int, clock))))


def hapt(data_dir: Path | None) -> Dataset:
    """A stand-in for the paper's physical-activity set, with its 4 classes and 4,000 rows a split.

    People 1-10 train, 11-20 validate and 21-30 test. No two windows share a reading.
    """
    file = HAPT_RAW if HAPT_RAW.find(data_dir) else HAPT
    with file.reading(data_dir) as path:
        tables = {
            member.stem: np.loadtxt(io.BytesIO(content), np.float32)
            for member, content in members(path, "RawData/*.txt")
        }
        segments = tables["labels"].astype(int)
        expect("labelled segments", len(segments), 1214)
        parts = [
            _hapt_windows(tables, segments[(segments[:, 2] == activity) & in_split])
            for in_split in ((segments[:, 1] - 1) // 10 == split for split in range(3))
            for activity in HAPT_ACTIVITIES
        ]
    x, people = map(np.concatenate, zip(*parts, strict=True))
    y = np.tile(np.repeat(list(HAPT_ACTIVITIES.values()), HAPT_PER_CLASS), 3)
    return from_arrays(
        x,
        y,
        validation=(people > 10) & (people <= 20),
        test=people > 20,
        groups=people,
        scale="standard",
        name="hapt (stand-in)",
    )


def _hapt_windows(
    tables: dict[str, np.ndarray], segments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return windows spread evenly over the segments, and the person in each."""
    cut, people = [], []
    for experiment, person, _, first, last in segments:
        count = (last - first + 1) // WINDOW
        readings = slice(first - 1, first - 1 + count * WINDOW)  # the file counts from 1
        recording = f"exp{experiment:02}_user{person:02}"
        signals = np.hstack([tables[f"{kind}_{recording}"][readings] for kind in ("acc", "gyro")])
        cut.append(signals.reshape(count, WINDOW, 6))
        people += [person] * count
    chosen = np.arange(HAPT_PER_CLASS) * len(people) // HAPT_PER_CLASS
    return np.concatenate(cut)[chosen], np.array(people)[chosen]
