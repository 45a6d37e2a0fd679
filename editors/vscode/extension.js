const { LanguageClient } = require("vscode-languageclient/node");

const client = new LanguageClient(
  "tukwila rules",
  { command: "tukwila", args: ["rules", "lsp"] },
  { documentSelector: [{ language: "tukwila-rules" }] },
);

exports.activate = () => client.start();
exports.deactivate = () => client.stop();
