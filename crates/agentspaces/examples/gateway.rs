//! Serves one skill over A2A, on loopback, until it is interrupted.

use agentspaces::a2a::govern::callers::ApiKey;
use agentspaces::a2a::{Gateway, Offer, Output, Plugins, Request, Settings};
use agentspaces::{Peer, WorkOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let peer = Peer::builder().start().await?;
    let settings = Settings { listen: Some("127.0.0.1:8080".into()), ..Settings::default() };
    let gateway = Gateway::start(peer.ops(), settings, Plugins::default()).await?;
    let key = ApiKey::add(gateway.cell().records(), "acme", "default").await?;
    println!("call {} with X-API-Key: {key}", gateway.url());

    let shout = async |request: Request| Ok(Output::text(request.message.text().to_uppercase()));
    gateway.cell().serve(&Offer::new("shout"), WorkOptions::default(), shout).await?;
    Ok(())
}
