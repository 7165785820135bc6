from oxq.progress import StageTimer


def test_the_time_left_follows_the_present_stage():
    now = [0.0]
    timer = StageTimer(lambda: now[0])

    def at(seconds, *state):
        now[0] = seconds
        return timer.time_left(*state)

    assert at(50, "Calibrating", 0, 10) == at(50.5, "Calibrating", 1, 10) == ""
    assert at(54, "Calibrating", 2, 10) == "about 16 s left"
    assert at(60, "Fitting weights", 0, 100) == ""
    assert at(80, "Fitting weights", 10, 100) == "about 3 min left"
