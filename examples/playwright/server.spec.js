const { expect, test } = require("@playwright/test");

test("the server is this worktree's own", async ({ request }) => {
  const response = await request.get("/");
  expect(await response.text()).toBe(__dirname);
});
