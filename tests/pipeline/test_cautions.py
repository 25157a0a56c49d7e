from octstream.model.scan import Acquisition
from octstream.pipeline.cautions import cautions
from octstream.pipeline.stack import Stack
from tests.rig import retina


def test_a_volume_that_an_earlier_release_began_is_said_to_be_mixed():
    frames, today = Stack(retina()[:3]), {"flags": []}
    assert not cautions(frames, Acquisition(), dict.fromkeys(range(3), today))
    (caution,) = cautions(frames, Acquisition(), {0: {}, 1: today, 2: today})
    assert caution.startswith("1 of 3 slices were made by an earlier release")
