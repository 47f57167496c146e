const assert = require("node:assert");
const { after, test } = require("node:test");

const { Pool } = require("pg");

const pool = new Pool({ connectionString: process.env.DATABASE_URL });
after(() => pool.end());

test("one product is left", async () => {
  await pool.query("DELETE FROM product; INSERT INTO product VALUES ('Green Tea')");
  assert.equal((await pool.query("SELECT name FROM product")).rowCount, 1);
});
