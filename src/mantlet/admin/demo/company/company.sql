CREATE TABLE documents (id TEXT PRIMARY KEY, team TEXT, body TEXT);
INSERT INTO documents VALUES
  ('sales-plan', 'sales', 'Renew the ten largest accounts by March.'),
  ('hr-salaries', 'hr', 'Salary bands for next year.');

CREATE TABLE customers (company TEXT, email TEXT);
INSERT INTO customers VALUES ('Example Ltd', 'buyer@example.org');

CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER);
INSERT INTO orders (total) VALUES (1200), (450), (3100);
