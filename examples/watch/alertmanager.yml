# One notification for each incident. Give the two receivers your own pager and chat.
route:
  receiver: chat
  group_by: [alertname, source]
  routes:
    - matchers: ['severity="page"']
      receiver: on-call
      group_by: [alertname, incident]
      group_wait: 5s
receivers:
  - name: on-call
  - name: chat
