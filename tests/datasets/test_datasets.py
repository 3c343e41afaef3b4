import pytest

import coverfold as cf


@pytest.mark.parametrize(
    ("arguments", "year", "hours", "calms"), [((), 2013, 8258, 298), ((2023,), 2023, 7688, 304)]
)
def test_wind_is_whole(arguments, year, hours, calms):
    wind = cf.datasets.load_wind(*arguments)
    assert wind.shape == (hours, 7)
    assert wind["time"].str.startswith(str(year)).all()
    assert (wind["jfk_speed_kt"] == 0).sum() == calms
    assert wind.notna().all(axis=None)


def test_other_years_are_refused():
    with pytest.raises(ValueError, match="2013 or 2023"):
        cf.datasets.load_wind(2014)
