pub(super) mod http_error;
pub(super) mod proxy_failed;
