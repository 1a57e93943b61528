CREATE INDEX episodes_with_codes ON episodes (user, id, code);
CREATE INDEX episodes_by_scope ON episodes (user, scope) WHERE scope IS NOT NULL;
CREATE INDEX episodes_by_time ON episodes (user, time);
CREATE INDEX episodes_by_place ON episodes (place);
CREATE INDEX episodes_by_parent ON episodes (parent) WHERE parent IS NOT NULL;

-- New rows are added by whoever inserts them, since a trigger would write a segment for each.
CREATE VIRTUAL TABLE words USING fts5 (
    terms, content=episodes, content_rowid=id, tokenize=ascii, detail=none, columnsize=0
);
CREATE TRIGGER words_deleted AFTER DELETE ON episodes BEGIN
    INSERT INTO words (words, rowid, terms) VALUES ('delete', old.id, old.terms); END;
CREATE TRIGGER words_changed AFTER UPDATE OF terms ON episodes BEGIN
    INSERT INTO words (words, rowid, terms) VALUES ('delete', old.id, old.terms); --
    INSERT INTO words (rowid, terms) VALUES (new.id, new.terms); END;

-- An erasure that waits for a yes. It holds ids and offsets, and no text.
CREATE TABLE offers (
    user TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    scope TEXT,
    request BLOB NOT NULL,          -- the digest of the turn that asked
    time REAL NOT NULL,
    plan BLOB NOT NULL
);
CREATE INDEX offers_by_user ON offers (user);
