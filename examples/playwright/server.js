const http = require("node:http");

http.createServer((_request, response) => response.end(__dirname)).listen(Number(process.env.PORT));
