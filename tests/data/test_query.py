import pandas as pd
import pytest

from seqrec_cli.data.prepare import prepare
from seqrec_cli.errors import InputError

LOG = """who,what,price,day,clock
007,1.10,2.50,2024-01-02,10:00
007,1.1,1.0E+01,2024-01-02,09:00
7,2,NULL,2023-05-01,08:00
"""


def test_ids_stay_as_written_while_numbers_and_dates_have_types(prepared, histories):
    log = LOG.replace("what", "item").replace("day,clock", "date,time")
    query = "SELECT who AS user_id, * FROM {} WHERE price > 2 AND year(date) = 2024"
    for table in ("log", '"my shop-1"', "my_shop_1"):
        dataset = prepared(log, "my shop-1.csv", sql=query.format(table))
        assert histories(dataset) == {"007": ["1.1", "1.10"]}


def test_pivots_and_lists(prepared, histories):
    log = "row,key,value\n1,user,al\n1,item,A\n2,user,al\n2,item,B\n"
    pivot = "PIVOT log ON key USING first(value) ORDER BY row"
    assert histories(prepared(log, sql=pivot)) == {"al": ["A", "B"]}
    frame = pd.DataFrame({"user": ["al"], "lines": [[{"a": "A", "n": 1}, {"a": "B", "n": 0}]]})
    query = "SELECT user, line.a AS item FROM log, unnest(lines) t(line) WHERE line.n > 0"
    assert histories(prepare(frame, sql=query)) == {"al": ["A"]}


def test_a_query_reads_each_part_of_a_given_split(prepared, write, held_out):
    test = write("a,b\nu,C\n", "later.csv")
    dataset = prepared(
        "a,b\nu,A\nu,B\n", "first.csv", test=test, sql="SELECT a AS user, b AS item FROM first"
    )
    assert held_out(dataset) == [("u", "AB", "C")]


@pytest.mark.parametrize(
    "query",
    [
        "FROM read_csv('{other}')",
        "FROM '{other}'",
        "SELECT 1 AS user, content AS item FROM read_text('{other}')",
        "SELECT 1 AS user, file AS item FROM glob('{other}*')",
        "FROM query('FROM ''{other}''')",
        "COPY log TO '{new}'",
        "WITH x AS (COPY log TO '{new}') FROM x",
        "FROM log; COPY log TO '{new}'",
        "ATTACH '{new}'",
        "SET enable_external_access = true",
        "WITH x AS (DELETE FROM log RETURNING *) FROM x",
        "CREATE TABLE x AS PIVOT log ON who",
        "CREATE TEMP TABLE x AS PIVOT log ON who",
        "FROM enable_logging(storage = 'file', storage_path = '{new}')",
        "SELEC 1",
        "",
    ],
)
def test_nothing_else_is_read_or_written(query, prepared, write, tmp_path):
    other, new = write("user,item\nsecret,A\n", "other.csv"), tmp_path / "new"
    with pytest.raises(InputError, match="--sql") as refusal:
        prepared(LOG, sql=query.format(other=other, new=new))
    assert "secret" not in str(refusal.value)
    assert not new.exists()


def test_a_failed_query_lists_the_tables(prepared):
    with pytest.raises(InputError, match=r'"shop" \("who" VARCHAR, "what" DOUBLE'):
        prepared(LOG, "shop.csv", sql="SELECT missing FROM shop")


def test_names_of_files_and_columns_stay_text(prepared, histories):
    log = """user,item,"x""); DROP TABLE log; --"\nal,A,1\n"""
    assert histories(prepared(log, """it's "a"; b.csv""", sql="FROM log")) == {"al": ["A"]}
