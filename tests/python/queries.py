"""Seeded tables of awkward values, and random queries that mean the same in tfarrow and in DuckDB."""

import random
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import blobs, entry, example, field, frame, ints

# What an x86 processor makes of 0/0, and so what a diverged loss is.
NEGATIVE_NAN = np.frombuffer(struct.pack("<I", 0xFFC00000), np.float32)[0]
FLOATS = [None, np.nan, NEGATIVE_NAN, np.inf, -np.inf, 0.0, -0.0, 0.1, 0.1, 6.05, 6.05, -2.5, 1.0, 7.0, 1e10]
EXTREMES = [None, 2**63 - 1, 2**63 - 2, -(2**63), 2**53, 2**53 + 1, 2**62, -(2**62), 0, 1, -1]
SMALL = [None, 0, 1, 1, 2, 3, 5, -1]
WORDS = [None, "", "a", "a", "b", "ab", "B"]
TABLES = {"t": 24, "u": 11, "p": 16}


def make_tables(folder, seed):
    """Writes `t` and `u` as shards of TFRecord and `p` as Parquet, and returns each as an Arrow table."""
    choose, tables = random.Random(seed).choice, {}
    for name, count in TABLES.items():
        floats = [choose(FLOATS) for _ in range(count)]
        values = np.array([0 if value is None else value for value in floats], np.float32)
        tables[name] = pa.table(
            {
                "id": range(count),
                "k": pa.array([choose(SMALL) for _ in range(count)], pa.int64()),
                "big": pa.array([choose(EXTREMES) for _ in range(count)], pa.int64()),
                "x": pa.array(values, mask=np.array([value is None for value in floats])),
                "s": pa.array([choose(WORDS) for _ in range(count)], pa.string()),
            }
        )
        (folder / name).mkdir()
        if name == "p":
            pq.write_table(tables[name], folder / "p/p.parquet", row_group_size=3)
            continue
        for shard in range(3):
            rows = zip(tables[name].to_pylist()[shard::3], values[shard::3], strict=True)
            (folder / name / f"part-{shard}").write_bytes(b"".join(encode(row, x) for row, x in rows))
    return tables


def encode(row, x):
    features = [entry(name, ints([row[name]])) for name in ("id", "k", "big") if row[name] is not None]
    if row["x"] is not None:
        features.append(entry("x", field(2, field(1, x.tobytes()))))
    if row["s"] is not None:
        features.append(entry("s", blobs(row["s"].encode())))
    return frame(example(features))


class Generator:
    """`scope` is the aliases of the tables that an expression can use. Every table has the same columns."""

    KINDS = ("small", "big", "float", "text")

    def __init__(self, seed):
        self.random, self.aliases = random.Random(seed), 0

    def one(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def alias(self):
        self.aliases += 1
        return f"r{self.aliases}"

    def column(self, kind, scope):
        name = {"small": self.one("k", "k", "id"), "big": "big", "float": "x", "text": "s"}[kind]
        return f"{self.one(*scope)}.{name}"

    def literal(self, kind):
        return {
            "small": self.one("0", "1", "2", "5", "-1"),
            "big": self.one("9223372036854775807", "9007199254740993", "-9223372036854775807", "0", "1"),
            "float": self.one("6.05", "0.1", "0.0", "-2.5", "1", "'NaN'::float", "'Infinity'::float"),
            "text": self.one("'a'", "''", "'ab'", "'B'"),
        }[kind]

    def value(self, kind, scope, depth=1):
        if depth == 0 or self.random.random() < 0.65:
            return self.column(kind, scope)
        first, second = self.value(kind, scope, depth - 1), self.column(kind, scope)
        forms = [
            f"coalesce({first}, {second})",
            f"nullif({first}, {second})",
            f"{self.one('greatest', 'least')}({first}, {second})",
            f"CASE WHEN {self.condition(scope, 0)} THEN {first} ELSE {second} END",
        ]
        if kind != "text":
            forms += [f"({first} {self.one('+', '-', '*')} {second})", f"(-{first})", f"abs({first})"]
        if kind in ("small", "big"):
            forms += [f"({first} + 1)", f"({first} % 3)"]
        return self.one(*forms)

    def comparison(self):
        return self.one("=", "=", "<>", "<", "<=", ">", ">=")

    def condition(self, scope, depth=1):
        kind = self.one(*self.KINDS, "float")
        value, negation = self.value(kind, scope, depth), self.one("", "", "NOT ")
        forms = [
            lambda: f"{value} {self.comparison()} {self.literal(kind)}",
            lambda: f"{self.literal(kind)} {self.comparison()} {value}",
            lambda: f"{value} {self.comparison()} {self.value(kind, scope, depth)}",
            lambda: f"{value} IS {negation}NULL",
            lambda: f"({value} IS {negation}DISTINCT FROM {self.column(kind, scope)})",
            lambda: f"{value} {negation}BETWEEN {self.literal(kind)} AND {self.literal(kind)}",
            lambda: f"{value} {negation}IN ({self.members(kind)})",
        ]
        if depth > 0:
            forms += [
                lambda: f"({self.condition(scope, depth - 1)} AND {self.condition(scope, depth - 1)})",
                lambda: f"({self.condition(scope, depth - 1)} OR {self.condition(scope, depth - 1)})",
                lambda: f"NOT ({self.condition(scope, depth - 1)})",
            ]
        return self.one(*forms)

    def members(self, kind):
        members = [self.literal(kind) for _ in range(self.one(1, 2, 5))]
        return ", ".join(members + self.one([], [], [], ["NULL"]))

    def where(self, scope):
        return self.one("", lambda: f" WHERE {self.condition(scope)}")

    def table(self):
        """A table or a subquery, and its alias."""
        name, alias, inner = self.one(*TABLES), self.alias(), self.alias()
        rows, order, other = f"SELECT * FROM {name} {inner}", self.order([inner]), self.one(*TABLES)
        key = self.column(self.one("small", "text", "float"), [inner])
        extremes = "min(id) AS id, max(k) AS k, min(big) AS big, max(x) AS x, min(s) AS s"
        subquery = self.one(
            f"{rows} WHERE {self.condition([inner])}",
            f"{rows} ORDER BY {order} {self.one('LIMIT 7', 'LIMIT 7', 'OFFSET 5', 'LIMIT 6 OFFSET 2')}",
            f"{rows} QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {order}) <= 2",
            f"SELECT DISTINCT ON ({key}) * FROM {name} {inner} ORDER BY {key}, {order}",
            f"SELECT {extremes} FROM {name} {inner} GROUP BY {key}",
            f"SELECT id, k, big, x, s FROM {name} UNION ALL SELECT id + 100, k, big, x, s FROM {other} WHERE id < 6",
        )
        return f"{self.one(name, name, f'({subquery})')} {alias}", alias

    def link(self, left, right):
        kind = self.one(*self.KINDS, "small")
        first, second = self.column(kind, left), self.column(kind, right)
        return self.one(
            f"{first} = {second}",
            f"{first} = {second} AND {self.condition(left + right, 0)}",
            f"{first} {self.comparison()} {second}",
            f"({first} IS NOT DISTINCT FROM {second})",
            f"({first} = {second} OR {self.condition(left + right, 0)})",
        )

    def source(self):
        text, alias = self.table()
        scope = [alias]
        for _ in range(self.one(0, 0, 1, 1, 1, 2)):
            other, alias = self.table()
            join = self.one("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "CROSS JOIN", "SEMI JOIN", "ANTI JOIN")
            text += f" {join} {other}" + ("" if join == "CROSS JOIN" else f" ON {self.link(scope, [alias])}")
            scope += [] if join in ("SEMI JOIN", "ANTI JOIN") else [alias]
        return text, scope

    def direction(self):
        return f"{self.one('ASC', 'DESC')} NULLS {self.one('FIRST', 'LAST')}"

    def order(self, scope):
        """An order with no ties."""
        keys = [self.column(self.one("float", "float", "big", "text"), scope), *(f"{alias}.id" for alias in scope)]
        return ", ".join(f"{key} {self.direction()}" for key in keys)

    def aggregate(self, scope, may_be_distinct=True):
        kind = self.one(*self.KINDS, "float")
        functions = ["min", "max", "count"] + {"text": [], "big": ["sum"]}.get(kind, ["sum", "avg"])
        function = self.one(*functions)
        # The sum of floats of very different sizes and signs depends on their order.
        is_float_sum = kind == "float" and function in ("sum", "avg")
        value = self.column(kind, scope) if is_float_sum else self.value(kind, scope)
        call = self.one(*[f"{function}({self.one('', '', 'DISTINCT ' * may_be_distinct)}{value})"] * 5, "count(*)")
        if may_be_distinct and self.random.random() < 0.2:
            small, text, order = self.column("small", scope), self.column("text", scope), self.order(scope)
            call = self.one(
                f"{self.one('median', 'var_pop', 'bit_xor')}({small})",
                f"string_agg({text}, ',' ORDER BY {order})",
                f"array_agg({small} ORDER BY {order})",
                f"bool_or({self.condition(scope, 0)})",
            )
        return call + self.one("", "", "", lambda: f" FILTER (WHERE {self.condition(scope, 0)})")

    def subquery_condition(self, scope):
        (table, alias), kind, negation = self.table(), self.one(*self.KINDS), self.one("", "NOT ")
        value, inner = self.column(kind, scope), self.column(kind, [alias])
        correlated = f"FROM {table} WHERE {self.link(scope, [alias])}"
        rest = self.one(f"FROM {table}{self.where([alias])}", f"FROM {table}{self.where([alias])}", correlated)
        tail = self.one("", "", " HAVING count(*) > 1", " HAVING count(*) < 2", " LIMIT 1", " LIMIT 0", " OFFSET 1")
        first_rows = f"ORDER BY {self.order([alias])} LIMIT 2"
        return self.one(
            f"{negation}EXISTS (SELECT 1 {correlated})",
            f"{value} {negation}IN (SELECT {inner} {rest})",
            f"{value} {negation}IN (SELECT {inner} {rest})",
            f"{value} {self.comparison()} {self.one('ANY', 'ALL')} (SELECT {inner} {rest})",
            f"{value} {self.comparison()} (SELECT {self.one('min', 'max')}({inner}) {rest})",
            f"(SELECT count(*) {rest}) {self.comparison()} {self.literal('small')}",
            f"(SELECT {self.aggregate([alias])} {rest}{tail}) IS {negation}NULL",
            f"{negation}EXISTS (SELECT {self.one(inner, f'DISTINCT {inner}', 'count(*)')} "
            f"{rest}{tail.partition(' H')[0]})",
            f"{value} {negation}IN (SELECT {self.one('DISTINCT ', 'min')}({inner}) {rest})",
            f"{value} {negation}IN (SELECT {inner} {rest} {self.one(f'GROUP BY {inner}', first_rows)})",
        )

    def window(self, scope):
        partition = self.one("", lambda: f"PARTITION BY {self.column(self.one(*self.KINDS), scope)} ")
        with_ties = f"{partition}ORDER BY {self.column(self.one(*self.KINDS), scope)} {self.direction()}"
        ordered, value = f"{partition}ORDER BY {self.order(scope)}", self.column(self.one(*self.KINDS), scope)
        by_number = f"{partition}ORDER BY {self.column('small', scope)} {self.direction()}"
        start = self.one("UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW")
        frame = f"ROWS BETWEEN {start} AND {self.one('CURRENT ROW', '1 FOLLOWING', 'UNBOUNDED FOLLOWING')}"
        return self.one(
            f"{self.one('rank', 'dense_rank', 'percent_rank', 'cume_dist')}() OVER ({with_ties})",
            f"{self.one('row_number()', 'ntile(3)', f'lag({value})', f'lead({value}, 2)')} OVER ({ordered})",
            f"{self.one('first_value', 'last_value')}({value}) OVER ({ordered} {frame})",
            f"{self.one('lag', 'first_value', 'last_value')}({value} IGNORE NULLS) OVER ({ordered})",
            f"{self.aggregate(scope, False)} OVER ({self.one(with_ties, partition)})",
            f"{self.aggregate(scope, False)} OVER ({by_number} RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING)",
            f"{self.aggregate(scope, False)} OVER ({ordered} {frame})",
            f"{self.aggregate(scope, False)} OVER ({ordered} {frame})",
        )

    def sharing(self):
        """A query of joins with USING."""
        key, joins = self.one("k", "k", "x", "s", "id"), ("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
        names = self.random.sample(["a", "m", "z"], self.one(2, 2, 3))
        tables = [f"(SELECT {key}, id AS {name}_id FROM {self.one(*TABLES)} WHERE id % 3 < 2) {name}" for name in names]
        links = ["NATURAL {join} {table}", f"{{join}} {{table}} USING ({key})"]
        source = " ".join([tables[0], *(self.one(*links).format(join=self.one(*joins), table=t) for t in tables[1:])])
        columns = ", ".join([key, *(f"{name}_id" for name in names)])
        return self.one(
            f"SELECT {columns} FROM (SELECT * FROM {source}) r",
            f"SELECT {columns} FROM (SELECT * FROM {source} WHERE {self.one(*names)}.{key} IS NULL) r",
            f"SELECT {columns} FROM {source} WHERE {key} IS {self.one('', 'NOT ')}NULL",
            f"SELECT {key}, count(*) AS n, count({names[1]}.{key}) AS m FROM {source} GROUP BY {key}",
        )

    def query(self):
        """A query, and whether the order of its rows is part of its answer."""
        (source, scope), kinds = self.source(), [self.one(*self.KINDS) for _ in range(2)]
        rest, ids = f"FROM {source}{self.where(scope)}", [f"{alias}.id" for alias in scope]
        values = [self.value(kind, scope) for kind in kinds]
        aggregates = [self.aggregate(scope) for _ in range(self.one(1, 1, 3))]
        keys = sorted({self.column(kind, scope) for kind in kinds[: self.one(1, 2)]})
        grouping = self.one(*["{}"] * 4, "ROLLUP ({})", "CUBE ({})").format(", ".join(keys))

        def select(*items):
            return ", ".join(f"{item} AS c{nth}" for nth, item in enumerate(items))

        match self.one(
            "rows",
            "top",
            "distinct",
            "total",
            "groups",
            "best",
            "subquery",
            "subquery",
            "window",
            "window",
            "using",
            "set",
            "some",
        ):
            case "rows":
                return f"SELECT {select(*ids, *values, f'({self.condition(scope)})')} {rest}", False
            case "top":
                limit = self.one("", " LIMIT 3", " LIMIT 4 OFFSET 2")
                return f"SELECT {select(*ids)} {rest} ORDER BY {self.order(scope)}{limit}", True
            case "distinct":
                return f"SELECT DISTINCT {select(*values)} {rest}", False
            case "total":
                return f"SELECT {select(*aggregates)} {rest}", False
            case "groups":
                having = self.one("", "", f" HAVING max({self.column('float', scope)}) {self.comparison()} 6.05")
                return f"SELECT {select(*keys, *aggregates)} {rest} GROUP BY {grouping}{having}", False
            case "best":
                best = f"{self.one('min', 'max')}({self.column(self.one('float', 'big'), scope)})"
                return f"SELECT {best} AS c {rest} GROUP BY {keys[0]} ORDER BY c {self.direction()} LIMIT 2", True
            case "subquery":
                condition = self.subquery_condition(scope)
                combined = self.one(condition, condition, f"{condition} OR {self.condition(scope, 0)}")
                return (
                    f"SELECT {select(*ids)} FROM {source} WHERE {self.one(combined, combined, f'NOT ({combined})')}",
                    False,
                )
            case "some":
                some = f"(SELECT {ids[0]} {rest} {self.one('LIMIT 5', 'LIMIT 5 OFFSET 3', 'OFFSET 3')}) r"
                return f"SELECT count(*) AS n FROM {some}{self.one('', ' GROUP BY r.id >= 0 OR r.id IS NULL')}", False
            case "using":
                return self.sharing(), False
            case "window":
                return f"SELECT {select(*ids, *(self.window(scope) for _ in range(self.one(1, 2))))} {rest}", False
        table, alias = self.table()
        other = f"SELECT {select(*(self.column(kind, [alias]) for kind in kinds))} FROM {table}"
        operator = self.one("UNION", "INTERSECT", "EXCEPT") + self.one("", " ALL")
        return f"SELECT {select(*values)} {rest} {operator} {other}", False

    def list_of(self, kind, scope):
        return f"[{', '.join(self.value(kind, scope) for _ in range(self.one(1, 3)))}]"

    def everyday_query(self):
        """A query with lambdas, paths, `arg_max`, `octet_length` or a pivot, for DuckDB and for tfarrow."""
        (table, alias), kind = self.table(), self.one("small", "float", "text")
        scope, name = [alias], self.one(*TABLES)
        rest, items = f"FROM {table}{self.where(scope)}", self.list_of(kind, scope)
        test = f"v {self.comparison()} {self.one(self.literal(kind), self.column(kind, scope))}"
        test = self.one(test, f"{test} OR {self.condition(scope, 0)}", f"NOT ({test}) AND v IS NOT NULL")
        arrow = self.one("v ->", "lambda v:")
        match self.one("filter", "transform", "any", "path", "best", "best", "bytes", "pivot", "pivot", "using"):
            case "filter":
                query = f"SELECT {alias}.id, len(list_filter({items}, lambda v: {test})) AS c {rest}"
                return query, query.replace("len(", "cardinality(").replace("lambda v:", arrow)
            case "transform":
                query = f"SELECT {alias}.id, list_transform({items}, lambda v: ({test})) AS c {rest}"
                return query, query.replace("lambda v:", arrow)
            case "any":
                start = f"SELECT {alias}.id FROM {table} WHERE"
                theirs = f"{start} len(list_filter({items}, lambda v: {test})) > 0"
                return theirs, f"{start} array_any_match({items}, {arrow} {test})"
            case "path":
                member = "{'o': {'v': %s}}" % self.column(kind, scope)  # noqa: UP031
                inner = f"(SELECT {alias}.id, [{member}, {member}] AS steps {rest}) n"
                theirs = f"SELECT id, steps[2].o.v AS a, list_transform(steps, lambda s: s.o.v)[1] AS b FROM {inner}"
                return theirs, f"SELECT id, steps[2].o.v AS a, (steps.o.v)[1] AS b FROM {inner}"
            case "best":
                # Rows that tie have equal values, so there is one answer.
                by, function = self.column(self.one("float", "small", "text"), scope), self.one("arg_min", "arg_max")
                value = f"CASE WHEN {self.condition(scope, 0)} THEN {by} END"
                group = self.one("", f" GROUP BY {self.column('small', scope)}")
                query = f"SELECT {function}({value}, {by}) AS a, {function}({by}, {alias}.id) AS b FROM {name} {alias}"
                return query + group, query + group
            case "bytes":
                query = f"SELECT {alias}.id, octet_length({self.value('text', scope)}::bytea) AS c {rest}"
                return query, query
            case "using":
                query = self.sharing()
                return query, query
        key, values = self.one(("s", "'a', 'B', 'none'"), ("k", "1, 0, -1"))
        source = f"(SELECT id % 3 AS g, {key}, x FROM {name})"
        aggregate = self.one("max(x)", "min(x)", "count(x)")
        query = self.one(
            f"SELECT * FROM {source} PIVOT ({aggregate} FOR {key} IN ({values}))",
            f"PIVOT (SELECT id % 3 AS g, id % 4 AS k, x FROM {name}) ON k USING {aggregate}",
        )
        return query, query
