"""Who a row belongs to: nulls, placeholders, second columns of ids and anonymous histories."""

import pytest

from seqrec_cli.data.prepare import prepare


def shoppers(count=30, events=4):
    return "".join(
        f"{user},i{(user + n) % 9}\n" for user in range(1, count + 1) for n in range(events)
    )


def known(dataset, histories):
    """The known users' histories, and the anonymous ones."""
    every = {user: "".join(items) for user, items in histories(dataset).items()}
    flags = [False] * len(every) if dataset.anonymous is None else dataset.anonymous
    pairs = list(zip(every.items(), flags, strict=True))
    return dict(each for each, flag in pairs if not flag), sorted(e[1] for e, flag in pairs if flag)


@pytest.mark.parametrize("null", [r"\N", "NULL", "null", "nan", "NaN", "(not set)", "<NA>"])
def test_null_spellings_are_missing(null, prepared, histories, dropped):
    log = f"user,item\n{null},A\nal,{null}\nal,NA\n"
    assert histories(prepared(log)) == {"al": ["NA"]}
    assert dropped(prepared(log)) == {"no user": 1, "no item": 1}
    assert prepared(log, missing_ids="none").event_count == 3


@pytest.mark.parametrize("placeholder", ["0", "0.0", "-1", "NA", "Guest"])
def test_a_placeholder_is_nobody_only_where_it_dwarfs_the_users(placeholder, prepared, dropped):
    log = "user,item\n" + shoppers()
    assert dropped(prepared(log + f"{placeholder},i1\n" * 5)) == {}
    assert dropped(prepared(log + f"{placeholder},i1\n" * 40)) == {"no user": 40}
    assert dropped(prepared(log + f"{placeholder},i1\n" * 40 + "bot,i2\n" * 600)) == {"no user": 40}


def test_missing_ids_replace_the_guess(prepared, dropped):
    log = "user,item\n" + shoppers() + "0,i1\n" * 40 + "999.0,999\nNULL,i1\n5,999\n"
    assert dropped(prepared(log, missing_ids=[999])) == {"no user": 2}


def test_rows_with_no_user_go_by_their_session_or_order(prepared, histories, dropped):
    log = """user_id,session_id,order_id,item_id
        ,0,,A\n,0,,B\n,s2,,C\nal,s2,,D\n,s3,,E\nal,s3,,F\nbo,s3,,G
        ,,o1,H\n,,o1,I\nbo,,o2,J\n,,o2,K\n,,,L\n,NA,,M\nal,s4,,N\nbo,s5,,O\n"""
    dataset = prepared(log)
    assert known(dataset, histories) == ({"al": "CDFN", "bo": "GJKO"}, ["AB", "E", "HI"])
    assert dropped(dataset) == {"no user": 2}
    assert dataset.summary["anonymous"] == {"histories": 3, "events": 5}


def test_an_anonymous_id_is_never_a_real_one(prepared):
    first = prepared("user_id,session_id,item_id\n,7,A\n7,8,B\n")
    taken = first.user_ids[int(first.anonymous.argmax())]
    assert prepared(f'user_id,session_id,item_id\n,7,A\n"{taken}",8,B\n').user_count == 2


def test_a_counter_does_not_group_strangers(prepared, dropped):
    log = "user_id,order_number,item_id\nal,1,A\nbo,1,B\nal,2,C\nbo,2,D\n,1,E\n,1,F\n"
    assert dropped(prepared(log)) == {"no user": 2}


def visits(members, guests):
    names = [f"m{n}" for n in range(members)] + [""] * guests
    rows = (
        f"{user},s{n},i{day},2024-05-0{day}\n"
        for n, user in enumerate(names)
        for day in range(1, 7)
    )
    return "user_id,session_id,item_id,date\n" + "".join(rows)


def test_anonymous_histories_train_in_full_but_not_past_a_time_cut(prepared):
    for choices, length in (({}, 6), ({"valid_from": "2024-05-04", "test_from": "2024-05-06"}, 3)):
        dataset = prepared(visits(8, 4), **choices)
        split = dataset.split
        assert not dataset.anonymous[[*split.valid.users, *split.test.users]].any()
        assert (split.train_ends - dataset.offsets[:-1])[dataset.anonymous].tolist() == [length] * 4


@pytest.mark.parametrize("members", [0, 2])
def test_a_mostly_anonymous_log_has_targets(members, prepared):
    assert len(prepared(visits(members, 20)).split.test) == members + 20
    orders = visits(members, 20).replace("session_id", "order_id")
    assert len(prepared(orders).split.test) == 20


def test_the_first_filled_column_is_the_user(prepared, histories):
    log = "member,mail,sku\n0,a@x,A\n0,b@x,B\n4,c@x,C\n0,a@x,D\n,,E\n"
    assert known(prepared(log, user_col="member,mail"), histories) == (
        {"4": "C", "a@x": "AD", "b@x": "B"},
        [],
    )


def test_equal_numbers_in_two_columns_are_two_people(prepared, histories):
    dataset = prepared("member,cookie,sku\n4,9,A\n,4,B\n", user_col="member,cookie")
    assert histories(dataset) == {"4": ["A"], "cookie:4": ["B"]}


def test_the_fuller_of_two_id_columns_is_used(prepared, write, histories):
    log = "user_id,user_pseudo_id,item_id\n,p1,A\n,p1,B\nal,p1,C\n,p2,D\n"
    assert known(prepared(log), histories) == ({"p1": "ABC", "p2": "D"}, [])
    assert known(prepared(log + "bo,p3,E\n" * 4), histories) == (
        {"al": "C", "bo": "EEEE"},
        ["AB", "D"],
    )
    write("email,sku,product_name\na,K1,Jug\n", "days/1.csv")
    folder = write("email,sku,product_name\na,,Pot\nb,,Jug\n", "days/2.csv").parent
    assert histories(prepare(folder)) == {"a": ["Jug", "Pot"], "b": ["Jug"]}


def test_a_customer_id_that_changes_with_each_order_gives_way(prepared, histories):
    log = "customer_id,customer_unique_id,product_id\nx1,al,A\nx2,al,B\n"
    assert histories(prepared(log)) == {"al": ["A", "B"]}


def test_files_that_differ_in_float_spelling_have_the_same_users(write, histories):
    write("user,item\n7.0,A\n8.0,A\n", "days/1.csv")
    folder = write("user,item\n7,B\n", "days/2.csv").parent
    assert histories(prepare(folder)) == {"7": ["A", "B"], "8": ["A"]}
    write("user,item\n7,B\n7.0,C\n", "days/2.csv")
    assert prepare(folder).user_count == 3


def test_listed_users_and_items_are_dropped(seqrec, write):
    log = write("user,item\nbot@x.io,A\n7.0,A\nal,POST\nal,B\nbo,FEE\ncy,B\n")
    for listed in (
        "POST,FEE",
        write("POST\nFEE\n", "a.txt"),
        write("sku,why\nPOST,x\nFEE,y\n", "b.csv"),
    ):
        flags = ("--drop-users", "bot@x.io,7", "--drop-users", "cy", "--drop-items", listed)
        assert seqrec("prepare", log, *flags, "--json").json["events"] == 1
    assert "no file" in seqrec("prepare", log, "--drop-users", "bots.txt").err
    assert "not in the log: 'zed'" in seqrec("prepare", log, "--drop-users", "zed").err


def test_online_retail_keeps_its_guests_and_drops_its_returns(shared_data, dropped):
    dataset = prepare(shared_data / "online-retail")
    assert dropped(dataset) == {"a return": 10_624}
    assert not dataset.anonymous[dataset.split.test.users].any()


def test_one_crawler_does_not_choose_the_column_of_users(prepared):
    rows = "".join(f"m{n},p{n},A\n" for n in range(10)) + ",bot,B\n" * 100
    assert prepared("user_id,user_pseudo_id,item_id\n" + rows).user_ids.find("m3") is not None


def test_a_placeholder_can_be_dropped_with_its_orders(prepared, histories):
    log = "user,order_id,item\nguest,1,A\nguest,2,B\nal,3,C\n"
    assert histories(prepared(log, drop_users=["guest"])) == {"al": ["C"]}
    assert prepared("user,order_id,item\n0,1,A\n0,2,B\n").anonymous.tolist() == [True, True]
