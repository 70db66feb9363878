"""Records a video of every episode of a small environment."""

from pathlib import Path
from typing import Any, ClassVar, Dict, Iterator, Tuple

import gymnasium
import numpy as np


class Blank(gymnasium.Env):
    """An environment in which nothing happens. Like a real one, it renders each frame into a new array."""

    metadata: ClassVar[Dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 16}
    render_mode = "rgb_array"
    action_space = observation_space = gymnasium.spaces.Discrete(1)

    def reset(self, **_: Any) -> Tuple[int, dict]:
        return 0, {}

    def step(self, action: int) -> Tuple[int, float, bool, bool, dict]:
        return 0, 0.0, False, False, {}

    def render(self) -> np.ndarray:
        return np.full((192, 256, 3), 200, np.uint8)


def reported() -> Iterator[None]:
    env = gymnasium.wrappers.RecordVideo(Blank(), "videos", episode_trigger=lambda _: True)
    env.reset()
    while True:
        for _ in range(15):
            env.step(0)
        env.reset()  # This writes the video of the episode that has ended.
        (video,) = Path("videos").glob("*.mp4")
        video.unlink()
        yield
