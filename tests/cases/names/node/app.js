const fs = require("fs");

function innerScript() {
  fs.fdatasyncSync(fs.openSync(__filename, "r"));
}

function outerScript() {
  innerScript();
}

outerScript();
fs.writeFileSync("pid", String(process.pid));
