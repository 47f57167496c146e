module.exports = {
  // With `reuseExistingServer`, a run would test whichever worktree's server had the port.
  webServer: { command: "node server.js", port: Number(process.env.PORT), reuseExistingServer: false },
};
