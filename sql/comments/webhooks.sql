comment on table werkbank.webhooks is 'Internal. Where events are sent. Its addresses and keys are secrets.';
comment on column werkbank.webhooks.id is 'Names the webhook in lists and for deleting. No secret.';
comment on column werkbank.webhooks.tenant is 'The tenant whose events it gets.';
comment on column werkbank.webhooks.url is 'The receiver''s address, whose path may be a secret.';
comment on column werkbank.webhooks.secret is 'The key that signs its requests.';
comment on column werkbank.webhooks.types is 'The types of event that it gets.';
comment on column werkbank.webhooks.min_severity is 'It hears of no finding below this severity. Null means all.';
comment on column werkbank.webhooks.created_at is 'When it was created. It gets no earlier event.';
comment on column werkbank.webhooks.last_attempt_at is 'When a request to it last ended.';
comment on column werkbank.webhooks.last_outcome is 'How that request ended.';
comment on column werkbank.webhooks.last_delivered_at is 'When it last accepted a request.';

comment on table werkbank.webhook_deliveries is 'Internal. The events that a webhook has yet to accept.';
comment on column werkbank.webhook_deliveries.tenant is 'The tenant that owns the row.';
comment on column werkbank.webhook_deliveries.webhook_id is 'The id of the webhook.';
comment on column werkbank.webhook_deliveries.event_id is 'The id of the event.';
comment on column werkbank.webhook_deliveries.attempts is 'How often it has been taken for sending.';
comment on column werkbank.webhook_deliveries.due_at is 'When a server may next take it.';
