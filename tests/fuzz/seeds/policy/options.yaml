allow: &list
  - "**.cdn.test"
  - to: db.test:5432
    private: true
  - {to: "a.test:8443", check: tls}
deny:
  - {to: old.cdn.test, quiet: true}
