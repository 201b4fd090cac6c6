const { Client, Query } = require("pg");

const db = new Client();
db.connect().then(() => {
  const changes = db.query(new Query("SUBSCRIBE revenue"));
  changes.on("row", (change) => console.log(change.weir_diff, change.region, change.total));
  changes.on("error", (error) => {
    console.error(error.message);
    process.exit(1);
  });
});
