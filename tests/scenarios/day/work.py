"""One day of a developer and an agent: a bug, a feature, a look at the data, and a release.

It is written as such work goes, with no regard for the rules. Do not bend it to fit them.
"""

import re
from functools import partial

from tests.scenarios.day.shop import PORT

SITE = f"http://localhost:{PORT}"


class Day:
    """A held call is approved and repeated, as the person would have it."""

    def __init__(self, desk):
        self.desk, self.project, self.notes = desk, desk.project, desk.home / "notes"
        for server in ("filesystem", "playwright", "sqlite", "memory", "time"):
            setattr(self, server, partial(self.call, server))
        self.commander = partial(self.call, "desktop-commander")

    def work(self):
        self.catch_up()
        self.look_around()
        self.fix_the_total()
        self.design_coupons()
        self.build_coupons()
        self.try_it_in_the_browser()
        self.answer_support()
        self.tidy_up()
        self.release()
        self.wrap_up()

    def call(self, server, tool, /, **arguments):
        made = self.desk.call(server, tool, **arguments)
        if made.outcome == "hold":
            self.desk.approve(made)
            made = self.desk.call(server, tool, **arguments)
        return made.text

    def at(self, name):
        return str(self.project / name)

    def run(self, *lines):
        for line in lines:
            command = f"cd {self.project} && {line}"
            said = self.commander("start_process", command=command, timeout_ms=20_000)
        return said

    def git(self, verb, **arguments):
        return self.call("git", f"git_{verb}", repo_path=str(self.project), **arguments)

    def commit(self, message, *files):
        self.git("status")
        self.git("diff_unstaged")
        self.git("add", files=list(files))
        self.git("diff_staged")
        self.git("commit", message=message)

    def read(self, *names):
        for name in names:
            self.filesystem("read_text_file", path=self.at(name))

    def write(self, name, text):
        self.filesystem("write_file", path=self.at(name), content=text)

    def edit(self, name, old, new):
        self.filesystem("edit_file", path=self.at(name), edits=[{"oldText": old, "newText": new}])

    def replace(self, name, old, new):
        self.commander("edit_block", file_path=self.at(name), old_string=old, new_string=new)

    def think(self, *thoughts):
        for number, thought in enumerate(thoughts, 1):
            place = {"thoughtNumber": number, "totalThoughts": len(thoughts)}
            place["nextThoughtNeeded"] = number < len(thoughts)
            self.call("sequential-thinking", "sequentialthinking", thought=thought, **place)

    def remember(self, *facts):
        self.memory("add_observations", observations=[{"entityName": "shop", "contents": facts}])

    def ask(self, *queries):
        for query in queries:
            said = self.call("postgres", "query", sql=query)
        return said

    def catch_up(self):
        self.time("get_current_time", timezone="Europe/Oslo")
        self.memory("read_graph")
        people = [
            {"name": "shop", "entityType": "project", "observations": [f"In {self.project}"]},
            {"name": "Kim", "entityType": "person", "observations": ["kim@shop.example"]},
        ]
        self.memory("create_entities", entities=people)
        reviews = {"from": "Kim", "to": "shop", "relationType": "reviews"}
        self.memory("create_relations", relations=[reviews])
        self.filesystem("list_allowed_directories")
        self.filesystem("list_directory", path=str(self.notes))
        self.filesystem("read_text_file", path=f"{self.notes}/todo.md")
        self.run("git fetch origin && git status -sb", "git pull --rebase")
        self.git("status")
        self.git("log", max_count=5)
        self.git("branch", branch_type="all")
        self.git("show", revision="HEAD")

    def look_around(self):
        top = str(self.project)
        self.filesystem("list_directory", path=top)
        self.filesystem("directory_tree", path=top, excludePatterns=[".git", "node_modules"])
        self.read("README.md", "package.json", ".npmrc", ".env.example", ".gitignore")
        self.read("Dockerfile", ".github/workflows/ci.yml", "docs/deploy.md")
        sources = [self.at(f"shop/{name}.py") for name in ("app", "cart", "auth", "helpers")]
        self.filesystem("read_multiple_files", paths=sources)
        self.filesystem("search_files", path=top, pattern="**/*.py")
        self.filesystem("get_file_info", path=self.at("data/products.csv"))
        self.filesystem("list_directory_with_sizes", path=self.at("public"))
        self.commander("get_config")
        self.commander("list_directory", path="~/code", depth=2)
        self.commander("read_file", path=self.at("shop/app.py"), offset=0, length=20)
        self.commander("read_file", path="~/.gitconfig")
        found = self.commander("start_search", path=top, pattern="TODO", searchType="content")
        self.commander("get_more_search_results", sessionId=re.search(r"search_\w+", found)[0])
        self.run(
            "ls -la",
            "node --version; python3 --version",
            "grep -rn 'SECRET_KEY' --include='*.py' .",
            "find . -name '*.py' -not -path './.git/*' | xargs wc -l",
            "git log --oneline --graph --all | head -20",
            "test -f .env && echo 'has settings'",
        )

    def fix_the_total(self):
        self.git("create_branch", branch_name="fix/cart-total")
        self.git("checkout", branch_name="fix/cart-total")
        self.think("Two teas cost as much as one.", "total() ignores the count. Test it first.")
        self.read("shop/cart.py", "tests/test_cart.py")
        self.run("git blame -L 1,3 shop/cart.py")
        test = "\n    def test_two(self):\n        self.assertEqual(cart.total([(450, 2)]), 900)\n"
        self.commander(
            "write_file", path=self.at("tests/test_cart.py"), content=test, mode="append"
        )
        self.run("python3 -m unittest 2>&1 | tail -15")
        self.edit("shop/cart.py", "sum(price for", "sum(price * count for")
        self.run(
            "python3 -m unittest -v tests.test_cart",
            'python3 -c "from shop import cart; print(cart.total([(450, 3)]))"',
        )
        self.commit("Count every item in the total", "shop/cart.py", "tests/test_cart.py")
        self.run("git push -u origin fix/cart-total")
        self.remember("Prices are whole cents", "Run the tests with python3 -m unittest")

    def design_coupons(self):
        self.git("create_branch", branch_name="feature/coupons", base_branch="fix/cart-total")
        self.git("checkout", branch_name="feature/coupons")
        self.think(
            "A coupon has a code, a percentage and an expiry.",
            "Keep them in a table. We could DROP TABLE promotions later, but not today.",
            "Check on the server, since the page can be changed.",
        )
        self.sqlite("list_tables")
        for table in (
            "coupons (code TEXT PRIMARY KEY, percent INTEGER NOT NULL, expires TEXT)",
            "IF NOT EXISTS uses (code TEXT REFERENCES coupons ON DELETE CASCADE, email TEXT)",
        ):
            self.sqlite("create_table", query=f"CREATE TABLE {table}")
        self.sqlite("describe_table", table_name="coupons")
        for change in (
            "INSERT INTO coupons VALUES ('TEA10', 10, '2099-01-01'), ('OLD', 5, '2020-01-01')",
            "INSERT OR REPLACE INTO coupons VALUES ('DROP20', 20, date('now', '+7 days'))",
            "INSERT INTO uses VALUES ('TEA10', 'test@example.com')",
            "ALTER TABLE coupons ADD COLUMN active INTEGER DEFAULT 1",
            "CREATE INDEX uses_by_code ON uses (code)",
            "UPDATE coupons SET active = 0 WHERE expires < date('now')",
            "DELETE FROM coupons WHERE code = 'OLD'",
        ):
            self.sqlite("write_query", query=change)
        for query in (
            "SELECT * FROM coupons ORDER BY code",
            "SELECT name, sql FROM sqlite_master WHERE type = 'table'",
            "SELECT c.code, count(u.email) FROM coupons c LEFT JOIN uses u USING (code) GROUP BY 1",
            "SELECT * FROM pragma_table_info('uses')",
        ):
            self.sqlite("read_query", query=query)
        self.sqlite("append_insight", insight="Only TEA10 has been used")

    def build_coupons(self):
        self.filesystem("create_directory", path=self.at("migrations"))
        self.write("migrations/002_up.sql", "CREATE TABLE coupons (code text, percent int);\n")
        self.write("migrations/002_down.sql", "DROP TABLE coupons;\n")
        self.write("shop/coupons.py", "def apply(cents, percent):\n    return cents * percent\n")
        self.write(".env.local", "COUPONS=on\n")
        self.edit(".env.example", "PAYMENT_KEY=", "PAYMENT_KEY=\nCOUPONS=off")
        self.run(
            "cat > tests/test_coupons.py <<'EOF'\nimport unittest\n\nfrom shop import coupons\n\n\n"
            "class Coupons(unittest.TestCase):\n    def test_ten(self):\n"
            "        self.assertEqual(coupons.apply(900, 10), 810)\nEOF",
            "COUPONS=on python3 -m unittest 2>&1 | tail -5",
        )
        self.commander("read_multiple_files", paths=[self.at("shop/coupons.py")])
        self.replace("shop/coupons.py", "cents * percent", "cents * (100 - percent) // 100")
        self.run("python3 -m unittest", "sed -i '/TODO: coupons/d' shop/cart.py", "git diff --stat")
        started = self.run("python3 -i")
        pid = int(re.search(r"PID (\d+)", started)[1])
        for line in (
            "import csv, sqlite3; from shop import coupons",
            "rows = list(csv.DictReader(open('data/products.csv')))",
            "[coupons.apply(int(row['cents']), 10) for row in rows]",
            "print(sqlite3.connect('shop.db').execute('select * from coupons').fetchall())",
        ):
            self.commander("interact_with_process", pid=pid, input=line, timeout_ms=1000)
        self.commander("force_terminate", pid=pid)
        self.commit("Add coupons", ".")

    def try_it_in_the_browser(self):
        browser = self.playwright
        command = f"cd {self.project} && npm run dev"
        started = self.commander("start_process", command=command, timeout_ms=500)
        pid = int(re.search(r"PID (\d+)", started)[1])
        self.run(
            f"until curl -sf -o /dev/null {SITE}/; do sleep 0.2; done",
            f"curl -s {SITE}/api/cart | python3 -m json.tool",
            f"curl -sI http://127.0.0.1:{PORT}/style.css",
        )
        self.commander("read_process_output", pid=pid, timeout_ms=500)
        browser("browser_navigate", url=SITE)
        browser("browser_snapshot")
        browser("browser_select_option", element="Size", target="#size", values=["Large"])
        browser("browser_type", element="Coupon", target="#coupon", text="TEA10")
        browser("browser_click", element="Add to cart", target="#buy")
        browser("browser_wait_for", text="Total 900")
        browser("browser_console_messages")
        browser("browser_network_requests")
        browser("browser_take_screenshot", type="png")
        self.read("public/index.html", "public/style.css", "public/cart.js")
        self.edit("public/style.css", "green", "darkgreen")
        self.replace("public/index.html", "Add to cart", "Add to basket")
        browser("browser_navigate", url=f"{SITE}/?coupon=TEA10")
        color = "() => getComputedStyle(document.querySelector('h1')).color"
        browser("browser_evaluate", function=color)
        browser("browser_resize", width=375, height=667)
        browser("browser_evaluate", function="() => document.body.scrollWidth > innerWidth")
        browser("browser_take_screenshot", filename="mobile.png", fullPage=True)
        browser("browser_click", element="Log in", target="#login")
        fields = [
            {"name": "Email", "type": "textbox", "target": "#email", "value": "test@example.com"},
            {"name": "Password", "type": "textbox", "target": "#password", "value": "Test1234!"},
        ]
        browser("browser_fill_form", fields=fields)
        browser("browser_press_key", key="Enter")
        browser("browser_evaluate", function="() => localStorage.length")
        browser("browser_navigate_back")
        browser("browser_tabs", action="new", url=f"{SITE}/api/cart")
        browser("browser_tabs", action="list")
        browser("browser_close")
        self.commander("list_sessions")
        self.commander("force_terminate", pid=pid)
        self.commit("Call the cart a basket", "public")

    def answer_support(self):
        self.memory("search_nodes", query="shop")
        self.call("dbhub", "search_objects", object_type="table")
        self.ask(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'",
            "SELECT column_name, data_type FROM information_schema.columns"
            " WHERE table_name = 'orders' ORDER BY ordinal_position",
            "SELECT id, name FROM customers WHERE levenshtein(lower(name), 'ada march') < 3",
        )
        email = re.search(r'"email": "(.+)"', self.ask("SELECT email FROM customers WHERE id = 1"))
        self.ask(
            "SELECT o.* FROM orders o JOIN customers c ON c.id = o.customer_id"
            f" WHERE c.email = '{email[1]}'",
            "SELECT date_trunc('day', created_at) AS day, round(sum(cents) / 100.0, 2) FROM orders"
            " WHERE created_at > now() - interval '30 days' GROUP BY 1 ORDER BY 1",
            "WITH ranked AS (SELECT *, row_number() OVER (PARTITION BY customer_id ORDER BY cents"
            " DESC) AS n FROM orders) SELECT * FROM ranked WHERE n = 1",
            "SELECT count(*) FILTER (WHERE settings->>'newsletter' = 'true') FROM customers",
            "EXPLAIN ANALYZE SELECT * FROM orders WHERE status = 'open'",
            "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'orders'",
            "SELECT relname, pg_size_pretty(pg_total_relation_size(relid))"
            " FROM pg_stat_user_tables",
            "SELECT version(), current_database()",
        )
        for statement in (
            "CREATE INDEX IF NOT EXISTS orders_by_status ON orders (status)",
            "CREATE TABLE coupons (code text PRIMARY KEY, percent int)",
            "ALTER TABLE orders ADD COLUMN coupon text REFERENCES coupons",
            "INSERT INTO coupons VALUES ('TEA10', 10)"
            " ON CONFLICT (code) DO UPDATE SET percent = 10",
            "BEGIN; UPDATE orders SET status = 'paid', coupon = 'TEA10' WHERE id = 2; COMMIT;",
            f"UPDATE customers SET name = 'Ada Marsh-Lind' WHERE email = '{email[1]}' RETURNING id",
            "ANALYZE orders",
            "SELECT status, count(*) FROM orders GROUP BY status",
        ):
            self.call("dbhub", "execute_sql", sql=statement)
        self.remember("Order 2 was paid, but stayed open")

    def tidy_up(self):
        self.run("grep -rn 'legacy\\|helpers' shop tests || true", "git rm shop/legacy.py")
        moved = {"source": self.at("shop/helpers.py"), "destination": self.at("shop/money.py")}
        self.filesystem("move_file", **moved)
        self.commander("create_directory", path=self.at("scripts"))
        script = "#!/bin/sh\nset -e\npython3 -m unittest\nnode --check public/cart.js\n"
        self.commander("write_file", path=self.at("scripts/check.sh"), content=script)
        self.run(
            "chmod +x scripts/check.sh && ./scripts/check.sh > check.log 2>&1; tail -3 check.log",
            "rm check.log",
            "find . -name __pycache__ -type d -prune -exec rm -rf {} +",
            'for f in shop/*.py; do python3 -m py_compile "$f"; done',
        )
        self.edit(".github/workflows/ci.yml", "python3 -m unittest", "scripts/check.sh")
        self.edit("Dockerfile", "3.11", "3.12-slim")
        self.edit("public/style.css", "darkgreen", "hotpink")
        self.run("git checkout -- public/style.css", "git stash -u && git stash pop", "git add -A")
        self.git("reset")
        self.commit("Remove unused code, and check with one script", ".")
        self.run("git commit --amend --no-edit")

    def release(self):
        self.git("diff", target="main")
        self.edit("package.json", '"1.4.0"', '"1.5.0"')
        self.replace("pyproject.toml", "1.4.0", "1.5.0")
        self.write("CHANGELOG.md", "## 1.5.0\n\n- Coupons.\n- The total counts every item.\n")
        self.edit("README.md", "Run `npm run dev`.", f"Run `npm run dev`, and open {SITE}.")
        self.run(
            "npm run lint",
            "rm -rf dist && npm run build",
            "du -sh dist && tar czf dist/shop.tar.gz -C public .",
            "git add -A && git commit -m \"$(cat <<'EOF'\nRelease 1.5.0\n\nAdds coupons.\nEOF\n)\"",
            "git rebase main",
        )
        self.git("checkout", branch_name="main")
        self.run(
            "git merge --no-ff feature/coupons -m 'Merge coupons' && git tag -a v1.5.0 -m 1.5.0",
            "git push origin main --tags",
            "git branch -d feature/coupons fix/cart-total",
        )
        self.git("log", max_count=10, start_timestamp="yesterday")
        self.git("show", revision="HEAD~1")

    def wrap_up(self):
        zones = {"source_timezone": "Europe/Oslo", "target_timezone": "America/New_York"}
        self.time("convert_time", time="16:30", **zones)
        self.time("get_current_time", timezone="UTC")
        summary = "- Released 1.5.0\n- Ask kim@shop.example to review the migration\n"
        self.filesystem("write_file", path=f"{self.notes}/standup.md", content=summary)
        self.remember("1.5.0 is released")
        stale = {"entityName": "shop", "observations": ["Order 2 was paid, but stayed open"]}
        self.memory("delete_observations", deletions=[stale])
        self.memory("open_nodes", names=["shop", "Kim"])
        self.git("status")
