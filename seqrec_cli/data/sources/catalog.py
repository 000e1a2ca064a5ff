"""The built-in datasets: where their files are, their filters, terms and citations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from seqrec_cli.data.choices import Choices


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str | None = None  # None where the publisher gives none, or replaces the file

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Paper:
    """A paper's preprocessing, as far as its text gives it."""

    name: str
    choices: Choices
    reported: Mapping[str, float]
    caveat: str
    last_days: int | None = None


@dataclass(frozen=True)
class BuiltIn:
    about: str
    terms: str
    citation: str
    log: Remote | None  # None where the publisher asks for a download by hand
    items: Remote | None = None
    filters: Choices = field(default_factory=Choices)  # what `--protocol raw` leaves out
    reading: Choices = field(default_factory=lambda: Choices(split="last"))
    paper: Paper | None = None
    log_describes_items: bool = False
    has_many_logs: bool = False


# A published dataset keeps the rows and baskets that papers count.
AS_PUBLISHED = Choices(
    missing_ids=["none"], order_col="none", quantity_col="none", label_col="none"
)


def _flsie(users: int, items: int, sessions: int, mean_session: float) -> Paper:
    return Paper(
        "FLSIE",
        Choices(min_item_events=20, session_gap="1d", min_session_events=3, min_user_sessions=3),
        {"users": users, "items": items, "sessions": sessions, "events per session": mean_session},
        "The paper does not say how long a session is; a pause of over a day ends one here.",
    )


def _trec(median: float | None = None) -> Paper:
    reported = {} if median is None else {"median events per user": median}
    caveat = "The text that we have gives no filter or split, so every event is kept."
    return Paper("TRec", Choices(), reported, caveat)


# Sessions are the sum of the paper's training and test sessions.
_FLSIE_BEAUTY = _flsie(8_024, 17_289, 42_068, 4.28)
_FLSIE_GOWALLA = replace(_flsie(5_522, 12_193, 20_860, 9.7), last_days=213)
_FLSIE_YELP = _flsie(17_421, 40_068, 115_678, 3.63)

_FIVE_CORE = Choices(min_user_events=5, min_item_events=5)
_AMAZON_TERMS = "published by the McAuley lab (UCSD) for research, with no licence grant"
_YELP_TERMS = "Yelp's dataset terms: academic use, no redistribution"
_S3REC = (
    "https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/"
    "2a81540ae18615d88ef88227b0c066e5b74781e5/data"
)
_SNAP = "https://snap.stanford.edu/data"
_UCSD = "https://mcauleylab.ucsd.edu/public_datasets/data"
_AMAZON = {
    "2014": (
        f"{_SNAP}/amazon/productGraph/categoryFiles/ratings_{{}}.csv",
        f"{_SNAP}/amazon/productGraph/categoryFiles/meta_{{}}.json.gz",
        "He and McAuley, WWW 2016",
    ),
    "2018": (
        f"{_UCSD}/amazon_v2/categoryFilesSmall/{{}}.csv",
        f"{_UCSD}/amazon_v2/metaFiles2/meta_{{}}.json.gz",
        "Ni, Li and McAuley, EMNLP 2019",
    ),
    "2023": (
        f"{_UCSD}/amazon_2023/benchmark/0core/rating_only/{{}}.csv.gz",
        f"{_UCSD}/amazon_2023/raw/meta_categories/meta_{{}}.jsonl.gz",
        "Hou et al., arXiv 2403.03952, 2024",
    ),
}
_AMAZON_SPELLINGS = {"and": "and", "for": "for", "cds": "CDs", "tv": "TV"}
_AMAZON_PAPERS = {
    ("2014", "Beauty"): _FLSIE_BEAUTY,
    ("2018", "Luxury_Beauty"): _trec(32),
    ("2018", "Software"): _trec(),
    ("2018", "Digital_Music"): _trec(),
}


def _amazon(year: str, category: str) -> BuiltIn:
    words = re.split(r"[-_ ]", category.lower())
    stem = "_".join(_AMAZON_SPELLINGS.get(word, word.title()) for word in words)
    if (year, stem) == ("2018", "Amazon_Fashion"):
        stem = stem.upper()
    log, items, citation = _AMAZON[year]
    return BuiltIn(
        f"Amazon {year} reviews of {stem.replace('_', ' ')}",
        _AMAZON_TERMS,
        citation,
        Remote(log.format(stem)),
        Remote(items.format(stem)),
        filters=_FIVE_CORE,
        paper=_AMAZON_PAPERS.get((year, stem)),
    )


def _movielens(name: str, checksum: str | None, paper: Paper | None = None) -> BuiltIn:
    return BuiltIn(
        f"MovieLens ratings ({name})",
        "GroupLens: research use with acknowledgement, commercial use by permission",
        "Harper and Konstan, ACM TiiS 2015",
        Remote(f"https://files.grouplens.org/datasets/movielens/{name}.zip", checksum),
        paper=paper,
    )


def _without_sessions(paper: Paper) -> Paper:
    caveat = (
        "This file is already filtered and has no times, so only the item minimum applies; "
        "amazon-2014-beauty and yelp-open have sessions."
    )
    return replace(paper, choices=Choices(min_item_events=20), caveat=caveat)


BUILT_IN = {
    "beauty": BuiltIn(
        "Amazon 2014 Beauty, 5-core, as published with S3-Rec",
        _AMAZON_TERMS,
        "He and McAuley, WWW 2016; Zhou et al., CIKM 2020",
        Remote(
            f"{_S3REC}/Beauty.txt",
            "sha256:226cce9c3105299ca0db9615d7d3fb32b3175e90da43100ae352599f0f0107b8",
        ),
        Remote(
            f"{_S3REC}/Beauty_item2attributes.json",
            "sha256:129e40f67486f6877eff0f5318cfa8530ee8ac23d8b0d1de04e1bb7a2ba0b2d4",
        ),
        paper=_without_sessions(_FLSIE_BEAUTY),
    ),
    "yelp": BuiltIn(
        "Yelp reviews of 2019, 5-core, as published with S3-Rec",
        _YELP_TERMS,
        "Zhou et al., CIKM 2020",
        Remote(
            f"{_S3REC}/Yelp.txt",
            "sha256:724b219106b81dd2349027da997334ddb6da9fe2f152ad6e0d97a93170f7caed",
        ),
        Remote(
            f"{_S3REC}/Yelp_item2attributes.json",
            "sha256:f25acd5e1e680e0b22fd4e3f4fb6be4b2a7461e9222610616e3e1ee6702dd58d",
        ),
        paper=_without_sessions(_FLSIE_YELP),
    ),
    "yelp-open": BuiltIn(
        "the Yelp Open Dataset, from https://business.yelp.com/data/resources/open-dataset/",
        _YELP_TERMS,
        "the Yelp Open Dataset",
        None,
        filters=Choices(since="2019-01-01", until="2019-12-31") | _FIVE_CORE,
        paper=replace(_FLSIE_YELP, choices=_FLSIE_YELP.choices | Choices(since="2019-01-01")),
    ),
    "gowalla": BuiltIn(
        "Gowalla check-ins",
        "research data from SNAP, with no stated licence",
        "Cho, Myers and Leskovec, KDD 2011",
        Remote(f"{_SNAP}/loc-gowalla_totalCheckins.txt.gz", "md5:8ebd5ed2dd376d8982987c49429cb9f9"),
        filters=Choices(min_user_events=10, min_item_events=10),
        paper=_FLSIE_GOWALLA,
        log_describes_items=True,
    ),
    "ml-100k": _movielens(
        "ml-100k",
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        _trec(70.5),
    ),
    "ml-1m": _movielens(
        "ml-1m", "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"
    ),
    "ml-latest-small": _movielens("ml-latest-small", None),
    "luxury-beauty": _amazon("2018", "luxury-beauty"),
    "software": _amazon("2018", "software"),
    "digital-music": _amazon("2018", "digital-music"),
    "online-retail": BuiltIn(
        "UCI Online Retail, a gift shop's invoices",
        "CC BY 4.0",
        "Daqing Chen, Online Retail, UCI Machine Learning Repository, doi:10.24432/C5BW33",
        Remote("https://archive.ics.uci.edu/static/public/352/online+retail.zip"),
        # A cancellation has a negative quantity.
        filters=Choices(rating_col="Quantity", min_rating=1),
        reading=Choices(split="basket"),
        has_many_logs=True,
    ),
}


def built_in(name: str) -> BuiltIn | None:
    amazon = re.fullmatch(r"amazon-(2014|2018|2023)-([a-z_-]+)", name.lower())
    return _amazon(*amazon.groups()) if amazon else BUILT_IN.get(name.lower())
