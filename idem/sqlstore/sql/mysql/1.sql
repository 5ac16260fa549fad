-- Format 1 on MySQL and MariaDB. docs/sql.md describes the columns.
--
-- Names and keys are VARBINARY, which folds no case and pads no spaces. Keys
-- of this length need the DYNAMIC row format.

CREATE TABLE IF NOT EXISTS {guards} (
    scope    VARBINARY(255) NOT NULL PRIMARY KEY,
    store_id BIGINT         NOT NULL,
    epoch    BIGINT         NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {tokens} (
    id       BINARY(16) NOT NULL PRIMARY KEY,
    purge_at BIGINT     NOT NULL,
    record   LONGBLOB   NOT NULL,
    INDEX by_purge (purge_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {entities} (
    scope          VARBINARY(255)  NOT NULL,
    entity_key     VARBINARY(1024) NOT NULL,
    version        BIGINT          NOT NULL,
    schema_version BIGINT          NOT NULL,
    number         BIGINT          NOT NULL,
    expires        BIGINT          NOT NULL,
    fence          BIGINT          NOT NULL,
    deadline       BIGINT          NOT NULL,
    purge_at       BIGINT          NOT NULL,
    body           LONGBLOB,
    PRIMARY KEY (scope, entity_key),
    INDEX by_number (number),
    INDEX by_purge (purge_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {parcels} (
    scope   VARBINARY(255) NOT NULL,
    nonce   BIGINT         NOT NULL,
    part    BIGINT         NOT NULL,
    due     BIGINT         NOT NULL,
    created BIGINT         NOT NULL,
    since   BIGINT         NOT NULL,
    entries BIGINT         NOT NULL,
    size    BIGINT         NOT NULL,
    body    LONGBLOB       NOT NULL,
    PRIMARY KEY (scope, nonce, part)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {timers} (
    scope      VARBINARY(255)  NOT NULL,
    due        BIGINT          NOT NULL,
    id         BIGINT          NOT NULL,
    entity_key VARBINARY(1024) NOT NULL,
    name       VARBINARY(255)  NOT NULL,
    parking    TINYINT         NOT NULL,
    PRIMARY KEY (scope, due, id, entity_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {registers} (
    group_name VARBINARY(255) NOT NULL,
    name       VARBINARY(255) NOT NULL,
    value      LONGBLOB       NOT NULL,
    PRIMARY KEY (group_name, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT IGNORE INTO {format} (version) VALUES (1);
