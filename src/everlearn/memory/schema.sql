-- indexes.sql has the rest: what a folder of format 1 gains whole.
CREATE TABLE meta (name TEXT PRIMARY KEY, value);

CREATE TABLE users (
    user TEXT PRIMARY KEY,
    revision INTEGER NOT NULL,      -- random, and new after every change: caches check it
    era INTEGER NOT NULL,           -- random, and new whenever something is erased
    active INTEGER,                 -- the adapter version in use
    considered INTEGER NOT NULL DEFAULT 0,  -- consolidation has seen every id up to this
    rebuild INTEGER NOT NULL DEFAULT 0,     -- an adapter was deleted and is owed
    summarised INTEGER NOT NULL DEFAULT 0   -- summaries have been written up to this id
);

-- Facts and episodes draw their ids from one sequence, meta.last_id. A taught fact is also an
-- episode, with the same id and the role 'fact'.
CREATE TABLE facts (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    subject TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answer TEXT NOT NULL,
    source TEXT NOT NULL,
    time REAL NOT NULL,
    rule TEXT NOT NULL,
    threshold REAL NOT NULL,
    arrays BLOB NOT NULL            -- safetensors: its embeddings, and its neurons or deltas
);
CREATE INDEX facts_by_user ON facts (user, id, subject, prompt, answer, source, time, rule, threshold);

CREATE TABLE episodes (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    text TEXT NOT NULL,
    time REAL NOT NULL,
    role TEXT NOT NULL,
    speaker TEXT NOT NULL,
    count INTEGER NOT NULL DEFAULT 1,
    outdated INTEGER NOT NULL DEFAULT 0,
    digest BLOB NOT NULL,
    code BLOB NOT NULL,             -- the signs of the embedding, packed
    vector BLOB NOT NULL,           -- the embedding as int8, scaled to a peak of 127
    scope TEXT,
    metadata TEXT NOT NULL DEFAULT '{}',
    -- A long text has a row with no code, vector, place or terms. Its chunks name it as parent.
    parent INTEGER REFERENCES episodes ON DELETE CASCADE,
    place INTEGER,                  -- consecutive for consecutive turns or chunks
    terms TEXT NOT NULL DEFAULT ''  -- hashes of the user's name with each stem and date
);
CREATE INDEX episodes_by_digest ON episodes (user, digest);

CREATE TABLE statements (
    episode INTEGER NOT NULL REFERENCES episodes ON DELETE CASCADE,
    user TEXT NOT NULL,
    claim TEXT NOT NULL,            -- subject|topic|answer, in the form that rewordings share
    subject TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answer TEXT NOT NULL
);
CREATE INDEX statements_by_episode ON statements (episode);
CREATE INDEX statements_by_claim ON statements (user, claim);

-- The episodes and facts that a reply could see, or that a summary was made from.
CREATE TABLE sources (
    reply INTEGER NOT NULL REFERENCES episodes ON DELETE CASCADE,
    item INTEGER NOT NULL,
    PRIMARY KEY (reply, item)
) WITHOUT ROWID;
CREATE INDEX sources_by_item ON sources (item);

-- The short-term cache, with its counters.
CREATE TABLE pending (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    subject TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answer TEXT NOT NULL,
    count REAL NOT NULL,
    said INTEGER NOT NULL,
    time REAL NOT NULL,
    vector BLOB NOT NULL
);
CREATE INDEX pending_by_user ON pending (user);

CREATE TABLE queue (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    subject TEXT NOT NULL,
    prompt TEXT NOT NULL,
    answer TEXT NOT NULL
);

CREATE TABLE versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    time REAL NOT NULL,
    loss_before REAL NOT NULL,
    loss_after REAL NOT NULL,
    general_change REAL NOT NULL,
    checksum TEXT NOT NULL
);
CREATE TABLE learned (
    version INTEGER NOT NULL REFERENCES versions ON DELETE CASCADE,
    item INTEGER NOT NULL,
    PRIMARY KEY (version, item)
) WITHOUT ROWID;
CREATE INDEX learned_by_item ON learned (item);

-- Keyed hashes of what was forgotten, so that a resent history cannot restore it.
CREATE TABLE marks (digest BLOB PRIMARY KEY, kind TEXT NOT NULL);

-- Keyed hashes of recent requests, so that a retry counts once.
CREATE TABLE requests (digest BLOB PRIMARY KEY, time REAL NOT NULL);
CREATE INDEX requests_by_time ON requests (time);
