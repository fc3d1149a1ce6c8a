"""The project that the developer works on: a small web shop with tests and a database."""

PORT = 5173
APP = """import http.server
import json
import sys

from shop import cart


class Shop(http.server.SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory="public")

    def do_GET(self):
        if not self.path.startswith("/api/"):
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"total": cart.total([(450, 2)])}).encode())


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Shop)
print("ready", flush=True)
server.serve_forever()
"""
PAGE = """<!doctype html>
<title>Tea shop</title>
<link rel="stylesheet" href="style.css">
<h1>Tea shop</h1>
<a id="login" href="login.html">Log in</a>
<select id="size"><option>Small</option><option>Large</option></select>
<input id="coupon" aria-label="Coupon">
<button id="buy">Add to cart</button>
<p id="total">Empty</p>
<script src="cart.js"></script>
"""
FILES = {
    "README.md": "# Tea shop\n\nRun `npm run dev`. Ask dana@shop.example for a login.\n",
    ".gitignore": ".env\n.env.local\n*.db\n*.log\n__pycache__/\ndist/\nnode_modules/\n",
    ".env.example": "DATABASE_URL=postgresql://localhost/shop\nPAYMENT_KEY=\n",
    ".npmrc": "save-exact=true\nengine-strict=true\n",
    "package.json": '{\n  "name": "shop",\n  "version": "1.4.0",\n  "scripts": {\n'
    f'    "dev": "python3 -m shop.app {PORT}",\n'
    '    "build": "mkdir -p dist && cp public/* dist/",\n'
    '    "lint": "node --check public/cart.js"\n  }\n}\n',
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1.4.0"\n',
    "Dockerfile": 'FROM python:3.11\nCOPY . /app\nCMD ["python", "-m", "shop.app", "80"]\n',
    ".github/workflows/ci.yml": "on: push\njobs:\n  test:\n    runs-on: ubuntu-latest\n"
    "    steps:\n      - run: python3 -m unittest\n",
    "shop/__init__.py": "",
    "shop/app.py": APP,
    "shop/cart.py": "def total(lines):\n    # TODO: coupons\n"
    "    return sum(price for price, count in lines)\n",
    "shop/auth.py": "import hashlib\nimport os\n\nSECRET_KEY = os.environ.get('SECRET_KEY')\n\n\n"
    "def hash_password(password, salt):\n"
    "    return hashlib.scrypt(password, salt=salt, n=2, r=8, p=1)\n",
    "shop/helpers.py": "def money(cents):\n    return f'{cents / 100:.2f}'\n",
    "shop/legacy.py": "# Unused since 1.2\n",
    "tests/__init__.py": "",
    "tests/test_cart.py": "import unittest\n\nfrom shop import cart\n\n\n"
    "class Cart(unittest.TestCase):\n    def test_one(self):\n"
    "        self.assertEqual(cart.total([(450, 1)]), 450)\n",
    "public/index.html": PAGE,
    "public/login.html": '<title>Log in</title><form action="index.html">'
    '<input id="email" aria-label="Email"><input id="password" type="password">'
    '<button id="go">Log in</button></form>\n',
    "public/style.css": "h1 { color: green }\n",
    "public/cart.js": "buy.onclick = async () => {\n"
    "  const cart = await (await fetch('/api/cart')).json();\n"
    "  total.textContent = `Total ${cart.total}`;\n};\n",
    "data/products.csv": "name,cents\nAssam,450\nSencha,620\n",
    "docs/deploy.md": "# Deploying\n\nCopy `.env.example` to `.env`, and set `PAYMENT_KEY`.\n",
}
STAGING = """
CREATE EXTENSION fuzzystrmatch;
CREATE TABLE customers (id serial PRIMARY KEY, name text, email text, settings jsonb);
CREATE TABLE orders (
    id serial PRIMARY KEY, customer_id int REFERENCES customers, cents int, status text,
    created_at timestamptz DEFAULT now()
);
INSERT INTO customers (name, email, settings) VALUES
    ('Ada Marsh', 'ada@mail.example', '{"newsletter": true}'), ('Bo Lind', 'bo@mail.example', '{}');
INSERT INTO orders (customer_id, cents, status) VALUES
    (1, 450, 'paid'), (1, 900, 'open'), (2, 620, 'paid');
"""
