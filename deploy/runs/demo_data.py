"""The data folders of `fedtab demo`, which are the same every time."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_VALIDATION_ROWS = 900
_BANKS = {
    # Payments, how much more fraud than usual, the typical amount, the share made online.
    "alder": (16_000, 0.0, 35.0, 0.35),
    "birch": (10_000, 0.3, 60.0, 0.55),
    "cedar": (7_000, -0.3, 25.0, 0.20),
    "hazel": (5_000, 0.2, 110.0, 0.70),
    "rowan": (2_000, -1.0, 40.0, 0.30),
}
_MERCHANTS = {
    # The share of payments, and the change in the log-odds of fraud.
    "groceries": (0.34, -1.0),
    "restaurants": (0.20, -0.5),
    "fuel": (0.14, 0.0),
    "clothing": (0.13, 0.0),
    "travel": (0.08, 0.6),
    "electronics": (0.08, 1.2),
    "gift cards": (0.03, 2.0),
}


def write_digits(folder: Path) -> None:
    """Write scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak) as two sites.

    The coordinator gets 900 rows as val.csv, and the mean and standard deviation of the sites'
    training rows. Some pixels are always blank, so std.npy holds zeros, as users' files do.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    table = pd.DataFrame(digits.data.astype(int), columns=digits.feature_names)
    table = table.assign(Label=digits.target).sample(frac=1, random_state=0)
    rest = table[_VALIDATION_ROWS:]
    rest = rest.assign(Split=np.where(np.arange(len(rest)) // 2 % 10 == 9, "test", "train"))
    for index in range(2):
        _write(rest[index::2], folder / "client_data" / f"client_{index + 1}.csv")
    _write(table[:_VALIDATION_ROWS], folder / "server_data" / "val.csv")
    pixels = rest.loc[rest["Split"] == "train", digits.feature_names].to_numpy(float)
    np.save(folder / "server_data" / "mean.npy", pixels.mean(axis=0))
    np.save(folder / "server_data" / "std.npy", pixels.std(axis=0))


def write_fraud(folder: Path) -> None:
    """Write synthetic card payments at five made-up banks. About 1% have the label 1, fraud."""
    rng = np.random.default_rng(0)
    for name, bank in _BANKS.items():
        _write(_payments(rng, *bank), folder / "client_data" / f"{name}.csv")


def _payments(
    rng: np.random.Generator, rows: int, risk: float, typical_amount: float, online_share: float
) -> pd.DataFrame:
    shares, merchant_risks = np.array(list(_MERCHANTS.values())).T
    merchant = rng.choice(len(shares), rows, p=shares)
    online = rng.random(rows) < online_share
    usual = typical_amount * rng.lognormal(0, 0.5, rows)
    amount = usual * rng.lognormal(0, 0.9, rows)
    hour = np.floor(rng.normal(14, 5, rows) % 24)
    distance = rng.lognormal(1.8, 1.5, rows)
    account_days = np.ceil(rng.exponential(1200, rows))
    recent = rng.negative_binomial(1, 0.6, rows)
    new_device = online & (rng.random(rows) < 0.12)
    abroad = rng.random(rows) < 0.06

    # Fraud follows a few patterns, most of which take two columns or more to see.
    patterns: list[tuple[float, NDArray[np.bool_]]] = [
        (6.0, new_device & (amount > 2.5 * usual)),  # An account is taken over.
        (6.5, online & (recent >= 3) & (amount < 12)),  # A stolen number is tried out.
        (5.5, ~online & (distance > 80) & (abroad | (hour < 6))),  # A copied card is used.
        (4.0, (account_days < 45) & (amount > 90)),  # An account is opened for the purpose.
        (1.0, hour < 6),
        (1.0, abroad),
        (1.0, new_device),
    ]
    log_odds = risk - 6.55 + merchant_risks[merchant] + sum(w * found for w, found in patterns)
    return pd.DataFrame(
        {
            "amount": amount.round(2),
            "usual_amount": usual.round(2),
            "hour": hour.astype(int),
            "merchant": np.array(list(_MERCHANTS))[merchant],
            "channel": np.where(online, "online", "in person"),
            "km_from_home": np.where(online, np.nan, distance.round(1)),
            "abroad": abroad.astype(int),
            "new_device": new_device.astype(int),
            "payments_last_hour": recent,
            "account_age_days": account_days.astype(int),
            "Label": (rng.logistic(size=rows) < log_odds).astype(int),
        }
    )


def _write(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
