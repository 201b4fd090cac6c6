import sqlalchemy

with sqlalchemy.create_engine("postgresql+psycopg://").begin() as db:
    db.exec_driver_sql("DECLARE changes CURSOR FOR SUBSCRIBE revenue")
    while True:
        for change in db.exec_driver_sql("FETCH 1000 changes"):
            print(change.weir_diff, change.region, change.total)
